// Starts either server for the replay, with an empty cache.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { flags } from './flags.js';
import { PAGEWISE_SERVE, startServer } from './process.js';

export interface Server extends AsyncDisposable {
  url: string;
  /** What a client adds to its requests. */
  fieldsFor(client: number): object;
  /** Runs on the clock before the clients start, with the first request of each. Returns the tokens that it computed. */
  prepare(requests: object[]): Promise<number>;
}

/** A reply may come back as more tokens than were generated. */
const SPARE_CONTEXT = 128;

export async function startPagewise(): Promise<Server> {
  return {
    ...(await startServer([...PAGEWISE_SERVE, '--no-speculate'], flags)),
    fieldsFor: () => ({}),
    prepare: async () => 0,
  };
}

/**
 * llama-server's slots share nothing while they run, so clients that start together would each compute the system
 * prompt. Its slot files avoid that: one slot computes what all prompts start with, and the others load a copy.
 */
async function copyCommonPrefix(url: string, requests: object[]): Promise<number> {
  async function post<Reply>(path: string, body: object): Promise<Reply> {
    const response = await fetch(url + path, { method: 'POST', body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return (await response.json()) as Reply;
  }
  const prompts: number[][] = [];
  for (const request of requests) {
    const { prompt } = await post<{ prompt: string }>('/apply-template', request);
    prompts.push(
      (await post<{ tokens: number[] }>('/tokenize', { content: prompt, add_special: true })).tokens,
    );
  }
  const [first = []] = prompts;
  const common = first.findIndex((token, i) => prompts.some((other) => other[i] !== token));
  const { timings } = await post<{ timings: { prompt_n: number } }>('/completion', {
    prompt: first.slice(0, common),
    n_predict: 0,
    id_slot: 0,
  });
  const file = { filename: 'prefix' };
  await post('/slots/0?action=save', file);
  for (let slot = 1; slot < requests.length; slot++) await post(`/slots/${slot}?action=restore`, file);
  return timings.prompt_n;
}

/** `settings` come last, so they override the others. */
export async function startLlama(clients: number, settings: string): Promise<Server> {
  const folder = mkdtempSync(join(tmpdir(), 'pagewise-slots-'));
  const aided = !flags.unaided;
  const server = await startServer(
    [
      flags.llamaServer,
      ...['--parallel', `${clients}`, '--ctx-size', `${clients * (flags.tokens + SPARE_CONTEXT)}`],
      // A client that keeps its slot has no use for the copies of idle slots, which take time to make.
      ...(aided ? ['--slot-save-path', folder, '--cache-ram', '0'] : []),
      ...settings.split(' ').filter(Boolean),
    ],
    flags,
    () => rmSync(folder, { recursive: true }),
  );
  return {
    ...server,
    fieldsFor: (client) => (aided ? { id_slot: client } : {}),
    prepare: async (requests) => (aided && clients > 1 ? copyCommonPrefix(server.url, requests) : 0),
  };
}
