import { topicRule, TRACE_TOPIC } from '../protocol/names';
import { boolean, type Rules, withDefault } from '../support/options';

/** Message trace, for the producer and the push consumer. */
export interface TraceOptions {
  /** Publishes a record of each send or listener call, which `mqadmin` and the dashboard can show. */
  readonly enableTrace?: boolean | undefined;
  /** Where trace records go. Brokers have the default topic when `traceTopicEnable` is set. */
  readonly traceTopic?: string | undefined;
}

export const traceRules = {
  enableTrace: withDefault(boolean, false),
  traceTopic: withDefault(topicRule, TRACE_TOPIC),
} satisfies Rules<TraceOptions>;
