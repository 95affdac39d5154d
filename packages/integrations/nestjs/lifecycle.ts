import type { ModulesContainer } from '@nestjs/core';
import type { DefaultMQProducer } from '../../producer';
import { InvalidArgumentError } from '../../support/errors';
import type { RocketMQConsumers } from './consumers';
import { findListeners } from './find-listeners';

/** Provides the hooks that Nest calls before those of every other module, at the start. */
export const FIRST_HOOKS = Symbol('RocketMQ first hooks');
/** Provides the hooks that Nest calls after those of every other module, at the start. */
export const LAST_HOOKS = Symbol('RocketMQ last hooks');

/**
 * Starts the consumers after every provider of the application, and drains them before any is destroyed.
 *
 * Nest calls hooks module by module, sorted by `distance`, and has no public way to ask for a place. So this takes two
 * modules and moves one to each end. Both drain, because Nest 10 shuts down in the order of the start, and later
 * versions in reverse.
 */
export class Lifecycle {
  readonly #modules: ModulesContainer;
  readonly #consumers: RocketMQConsumers;
  /** A test may have put a stub in its place. */
  readonly #producer: Partial<DefaultMQProducer>;
  #shutdownHooksLeft = 2;

  constructor(modules: ModulesContainer, consumers: RocketMQConsumers, producer: DefaultMQProducer) {
    this.#modules = modules;
    this.#consumers = consumers;
    this.#producer = producer;
    for (const module of modules.values()) {
      if (module.hasProvider(FIRST_HOOKS)) module.distance = Infinity;
      if (module.hasProvider(LAST_HOOKS)) module.distance = -Infinity;
    }
  }

  firstHooks(): object {
    const create = (): Promise<void> => this.#consumers.create(findListeners(this.#modules));
    return { ...this.#stopHooks(), onModuleInit: () => this.#orShutDown(create) };
  }

  lastHooks(): object {
    return { ...this.#stopHooks(), onApplicationBootstrap: () => this.#orShutDown(() => this.#consumers.start()) };
  }

  #stopHooks(): object {
    return {
      onModuleDestroy: () => this.#consumers.shutdown(),
      // The producer goes last: HTTP requests and other providers' hooks may send until then.
      onApplicationShutdown: () => (--this.#shutdownHooksLeft === 0 ? this.#producer.shutdown?.() : undefined),
    };
  }

  /** Nest calls no shutdown hook after a failed start. */
  async #orShutDown(step: () => Promise<void>): Promise<void> {
    try {
      await step();
    } catch (error) {
      await this.#consumers.shutdown();
      await this.#producer.shutdown?.();
      throw error;
    }
  }
}

/** A second import would make a second consumer for every listener. */
export function requireOneImport(modules: ModulesContainer): void {
  if ([...modules.values()].filter((module) => module.hasProvider(FIRST_HOOKS)).length === 1) return;
  throw new InvalidArgumentError(
    'RocketMQModule is imported more than once. It is global, so import it in the root module only. For a second cluster, give a group its own namesrvAddr.',
  );
}
