import { Scope } from '@nestjs/common';
import { ContextIdFactory, ModuleRef, type ModulesContainer } from '@nestjs/core';
import type { MessageListener } from '../../consumer/push/listener';
import { type Declaration, declarationsOf } from './listener-decorator';

/** A decorated method, bound to its provider. */
export interface FoundListener extends Declaration {
  readonly listener: MessageListener;
}

type Methods = Record<string | symbol, (...args: unknown[]) => unknown>;

interface Observable {
  subscribe(observer: { next(value: unknown): void; error(error: unknown): void; complete(): void }): unknown;
}

/** Every decorated method of the application's providers and controllers. */
export function findListeners(modules: ModulesContainer): FoundListener[] {
  const found: FoundListener[] = [];
  // Several tokens may stand for one object.
  const seen = new Set<unknown>();
  for (const module of modules.values()) {
    for (const wrapper of [...module.providers.values(), ...module.controllers.values()]) {
      const { instance } = wrapper;
      if (wrapper.isAlias || seen.has(instance)) continue;
      seen.add(instance);
      const isSingleton = wrapper.isDependencyTreeStatic() && wrapper.scope !== Scope.TRANSIENT;
      const resolve = (request: unknown): Promise<Methods> => {
        const moduleRef = module.getProviderByKey<ModuleRef>(ModuleRef).instance;
        const contextId = ContextIdFactory.create();
        moduleRef.registerRequestByContextId(request, contextId);
        return moduleRef.resolve(wrapper.token, contextId);
      };
      for (const declaration of declarationsOf(instance)) {
        const { method, batch } = declaration;
        const listener: MessageListener = (messages, context) => {
          const input = batch ? messages : messages[0];
          const call = (target: Methods): unknown =>
            awaitable((target[method] as Methods[string]).call(target, input, context));
          return isSingleton ? call(instance as Methods) : resolve(input).then(call);
        };
        found.push({ ...declaration, listener });
      }
    }
  }
  return found;
}

/** Nest's handlers may give an Observable, which does no work until it is subscribed to. */
function awaitable(result: unknown): unknown {
  if (typeof result !== 'object' || result === null) return result;
  if (typeof (result as Partial<PromiseLike<unknown>>).then === 'function')
    return (result as PromiseLike<unknown>).then(awaitable);
  if (typeof (result as Partial<Observable>).subscribe !== 'function' || !('pipe' in result && 'lift' in result))
    return result;
  return new Promise((resolve, reject) => {
    let last: unknown;
    (result as unknown as Observable).subscribe({
      next: (value) => (last = value),
      error: reject,
      complete: () => resolve(last),
    });
  });
}
