/** Something that is wrong now. It leaves the status when it is over. */
export interface Problem {
  /** An error code, such as TOPIC_NOT_FOUND or BROKER_UNREACHABLE. */
  readonly code: string;
  /** What is wrong, and what to do. */
  readonly message: string;
  /** When it began, as an ISO date. */
  readonly since: string;
}
