/* eslint-disable @typescript-eslint/no-extraneous-class -- a Nest module is a class without members */
import type { DynamicModule } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { DefaultMQProducer } from '../../producer';
import { callback, listOf, readOptions, withDefault } from '../../support/options';
import { RocketMQConsumers } from './consumers';
import { RocketMQHealthIndicator } from './health-indicator';
import { FIRST_HOOKS, LAST_HOOKS, Lifecycle, requireOneImport } from './lifecycle';
import { ModuleConfig, type RocketMQModuleAsyncOptions, type RocketMQModuleOptions } from './module-options';

const list = withDefault(
  listOf((value) => value),
  [],
);
const asyncRules = { useFactory: callback(), inject: list, imports: list };

class RocketMQStartModule {}

/**
 * Runs the application's `@RocketMQListener` methods, and provides `DefaultMQProducer`, `RocketMQConsumers` and
 * `RocketMQHealthIndicator` to every module. Import it once.
 */
export class RocketMQModule {
  /** The module, with these options. */
  static forRoot(options: RocketMQModuleOptions = {}): DynamicModule {
    return RocketMQModule.forRootAsync({ useFactory: () => options });
  }

  /** The module, with options that a factory makes from other providers. */
  static forRootAsync(options: RocketMQModuleAsyncOptions): DynamicModule {
    readOptions('RocketMQModule.forRootAsync', options, asyncRules);
    const { useFactory, inject = [], imports = [] } = options;
    const startModule: DynamicModule = {
      module: RocketMQStartModule,
      providers: [{ provide: LAST_HOOKS, inject: [Lifecycle], useFactory: (it: Lifecycle) => it.lastHooks() }],
    };
    return {
      module: RocketMQModule,
      global: true,
      imports: [...imports, startModule],
      providers: [
        {
          provide: ModuleConfig,
          inject: [ModulesContainer, ...inject],
          useFactory: async (modules: ModulesContainer, ...injected: unknown[]) => {
            requireOneImport(modules);
            return new ModuleConfig(await useFactory(...injected));
          },
        },
        { provide: DefaultMQProducer, inject: [ModuleConfig], useFactory: startProducer },
        {
          provide: RocketMQConsumers,
          inject: [ModuleConfig],
          useFactory: (config: ModuleConfig) => new RocketMQConsumers(config),
        },
        {
          provide: RocketMQHealthIndicator,
          inject: [RocketMQConsumers],
          useFactory: (consumers: RocketMQConsumers) => new RocketMQHealthIndicator(consumers),
        },
        {
          provide: Lifecycle,
          inject: [ModulesContainer, RocketMQConsumers, DefaultMQProducer],
          useFactory: (...parts: ConstructorParameters<typeof Lifecycle>) => new Lifecycle(...parts),
        },
        { provide: FIRST_HOOKS, inject: [Lifecycle], useFactory: (it: Lifecycle) => it.firstHooks() },
      ],
      exports: [DefaultMQProducer, RocketMQConsumers, RocketMQHealthIndicator, Lifecycle],
    };
  }
}

/** Started at once, so that any hook of any provider can send. */
async function startProducer(config: ModuleConfig): Promise<DefaultMQProducer> {
  const producer = new DefaultMQProducer(config.producer);
  await config.onClient?.(producer);
  await producer.start();
  return producer;
}
