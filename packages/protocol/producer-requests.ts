import { RequestCode } from './codes';
import { bool, int, maybe, text } from './fields';
import { type RequestSpec, Requests } from './requests';

/** Where a half message is stored. The commit log offset is text, since it may pass 2^53. */
const half = { tranStateTableOffset: int, commitLogOffset: text, msgId: maybe(text), transactionId: maybe(text) };

/** The requests of transactions, replies and recall. */
export const ProducerRequests = {
  // To a broker.
  endTransaction: {
    code: RequestCode.END_TRANSACTION,
    fields: {
      ...half,
      producerGroup: text,
      topic: maybe(text),
      /** `MessageFlag.TRANSACTION_COMMIT` or `TRANSACTION_ROLLBACK`. A broker does not answer any other value. */
      commitOrRollback: int,
      fromTransactionCheck: maybe(bool),
    },
    reply: {},
  },
  recall: {
    code: RequestCode.RECALL_MESSAGE,
    fields: { producerGroup: maybe(text), topic: text, recallHandle: text },
    reply: { msgId: text },
  },
  brokerConfig: { code: RequestCode.GET_BROKER_CONFIG, fields: {}, reply: {} },

  // From a broker to a client.
  checkTransaction: { code: RequestCode.CHECK_TRANSACTION_STATE, fields: { ...half, bname: maybe(text) }, reply: {} },
  pushReply: {
    code: RequestCode.PUSH_REPLY_MESSAGE_TO_CLIENT,
    fields: { ...Requests.send.fields, bornHost: text, storeHost: text, storeTimestamp: int },
    reply: {},
  },
} as const satisfies Record<string, RequestSpec>;
