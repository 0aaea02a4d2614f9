// What a decoding pass costs on this machine, learnt from the passes themselves. Each graph reads the weights once,
// and each token adds its arithmetic.

/** The first estimate of one more token's time, as a share of a one-token pass, and its weight in measured tokens. */
const PRIOR = { share: 0.2, tokens: 4 };
/**
 * Bounds on that share. Below 1 the surest drafts are still tried, so an estimate that noise has raised can recover.
 */
const SHARES = { least: 0.02, most: 0.7 };
/** Each new measurement multiplies the weight of the earlier ones by this. */
const KEPT = 0.95;

export interface Shape {
  graphs: number;
  tokens: number;
}

export class PassCosts {
  #last: (Shape & { ms: number }) | undefined;
  /** Sums of the differences between neighbouring passes, in which depth and the machine's load cancel. */
  #extra = { shares: PRIOR.share * PRIOR.tokens, tokens: PRIOR.tokens };

  /** In passes of one token. */
  of({ graphs, tokens }: Shape): number {
    const share = Math.min(Math.max(this.#extra.shares / this.#extra.tokens, SHARES.least), SHARES.most);
    return graphs + share * (tokens - graphs);
  }

  record(shape: Shape, ms: number): void {
    const [last, pass] = [this.#last, { ...shape, ms }];
    this.#last = pass;
    if (last?.graphs !== pass.graphs || last.tokens === pass.tokens) return;
    const [short, long] = last.tokens < pass.tokens ? [last, pass] : [pass, last];
    const tokens = long.tokens - short.tokens;
    const shares = (long.ms / short.ms - 1) * this.of(short);
    // A token cannot cost more than a pass of its own, so anything beyond that was a stall.
    this.#extra = {
      shares: KEPT * this.#extra.shares + Math.min(shares, tokens),
      tokens: KEPT * this.#extra.tokens + tokens,
    };
  }
}
