import type { PopApi } from '../../client/pop-api';
import type { RetryLimit } from '../../dispatch/retry-decision';
import type { Member } from '../group/member';
import type { Pauses } from '../pauses';
import type { ProcessQueueHost } from '../pull/process-queue';
import type { ConsumeMessageService } from '../push/consume-message-service';
import type { Acks } from './acks';
import type { PopDemand, PopWindow } from './pop-window';
import type { Suspects } from './suspects';

/** What the popped topics of one consumer share. */
export interface PopContext extends Member {
  readonly api: PopApi;
  readonly demand: PopDemand;
  readonly limit: RetryLimit;
  readonly window: PopWindow;
  readonly suspects: Suspects;
  readonly pauses: Pauses;
  readonly reader: Pick<ConsumeMessageService, 'dispatcher' | 'settle'>;
  readonly host: Pick<ProcessQueueHost, 'budget' | 'maxMessageBytes' | 'wants' | 'onCodecFailure'>;
  acksOf(brokerName: string): Acks;
}
