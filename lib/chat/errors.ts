/** The prompt does not fit the model's context, or the cache. */
export class PromptTooLongError extends RangeError {
  /** Counting stops once it is far past the limit, so a huge prompt has more. */
  readonly tokens: number;
  readonly limit: number;

  constructor(tokens: number, limit: number, limitName = "model's context") {
    super(`the prompt has at least ${tokens} tokens, and the ${limitName} holds ${limit}`);
    this.tokens = tokens;
    this.limit = limit;
  }
}
