// One forward pass with its sampling. A draft is judged before the pass commits, so a rejected token is never cached.
import type { JobRow } from './batch.js';
import type { Engine } from './engine.js';
import type { Event } from './protocol.js';
import { serializeError } from './rpc.js';

export interface Outcome {
  /** By row. The last one may end its request. */
  events: Event[][];
  acceptedTokens: number;
  /** Without the sampling. Undefined if the pass failed. */
  ms: number | undefined;
}

/** Throws only if no job has changed. */
export async function runPass(engine: Engine, rows: readonly JobRow[], hasState: boolean): Promise<Outcome> {
  const verified = new Map<JobRow, Event[]>();
  let [acceptedTokens, samplingMs] = [0, 0];
  const verify = (row: JobRow, logits: Float32Array[]): number => {
    const started = performance.now();
    const { events, accepted } = row.job.advance(logits, row.drafted);
    const rejected = row.drafted.length - accepted;
    verified.set(row, events);
    acceptedTokens += accepted;
    samplingMs += performance.now() - started;
    if (!hasState || rejected === 0) return row.tokens.length - rejected;
    // A state cannot go back. The old one stays, and the next pass begins with the accepted tokens.
    if (events.at(-1)?.kind === 'ended') row.job.ending = events.pop();
    return 0;
  };
  const sent = rows.map((row) => {
    const { length } = row.drafted;
    return length === 0 ? row : { ...row, draft: { length, verify: verify.bind(undefined, row) } };
  });

  const started = performance.now();
  let logits: Awaited<ReturnType<Engine['run']>>;
  try {
    logits = await engine.run(sent, () => rows.every(({ job }) => job.cancelled));
  } catch (error) {
    if (verified.size === 0) throw error;
    const events = rows.map(({ job }): Event[] => [
      { kind: 'ended', id: job.request.id, error: serializeError(error) },
    ]);
    return { events, acceptedTokens, ms: undefined };
  }
  const ms = performance.now() - started - samplingMs;
  const events = rows.map((row) => verified.get(row) ?? eventsAfter(row, logits.get(row)));
  return { events, acceptedTokens, ms };
}

function eventsAfter({ job, sequence: { length } }: JobRow, logits: Float32Array | undefined): Event[] {
  const { id, prompt } = job.request;
  if (logits) return job.cancelled ? [] : job.advance([logits]).events;
  return length < prompt.length && job.tokens.length === prompt.length
    ? [{ kind: 'progress', id, length }]
    : [];
}
