/** More codes may be added, so handle one that you do not know. */
export type ErrorCode =
  | 'CACHE_FULL'
  | 'CLOSED'
  | 'BUSY'
  | 'ABORTED'
  | 'UNSUPPORTED'
  | 'INCOMPLETE_STEP'
  | 'WINDOW_EVICTED'
  | 'OUT_OF_MEMORY'
  | 'AUDIT_FAILED'
  | 'DEVICE_FAILED'
  | 'MODEL_FAILED'
  | 'DOWNLOAD_FAILED'
  | 'NOT_SAVED'
  | 'INTERNAL'
  | (string & {});

/** Any failure that is not a wrong argument. Those throw `TypeError` or `RangeError`. */
export class PagewiseError extends Error {
  override readonly name = 'PagewiseError';
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}
