import { InvalidArgumentError } from '../support/errors';

/**
 * The key of a received message's comparable fields. Equality checks read only an object's own properties, and a
 * message's fields are getters of its class, so that none is decoded unless it is needed.
 */
export const FIELDS = Symbol('fields');

/** Empty until something looks at it. Then it holds the values, because `assert` prints a proxy's target. */
class Fields<M> {
  readonly #message: M;

  constructor(message: M) {
    this.#message = message;
  }

  static filled<M>(fields: Fields<M>, read: (message: M) => object): object {
    return Object.assign(fields, read(fields.#message));
  }
}

/** Makes the function that gives a message an object of its fields, which decodes nothing until it is compared. */
export function lazyFields<M>(read: (message: M) => object): (message: M) => object {
  const handler: ProxyHandler<Fields<M>> = {
    ownKeys: (target) => Reflect.ownKeys(Fields.filled(target, read)),
    has: (target, key) => Reflect.has(Fields.filled(target, read), key),
    get: (target, key): unknown => Reflect.get(Fields.filled(target, read), key),
    getOwnPropertyDescriptor: (target, key) => Reflect.getOwnPropertyDescriptor(Fields.filled(target, read), key),
  };
  return (message) => new Proxy(new Fields(message), handler);
}

/** Throws for a received message, and for a spread of one, which has lost everything but its topic and body. */
export function refuseReceived(message: object): void {
  if (!(FIELDS in message)) return;
  throw new InvalidArgumentError(
    'A received message cannot be sent as it is, and { ...message } drops its tags, keys and properties. Send message.copyTo(topic).',
  );
}
