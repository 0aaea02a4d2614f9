// An object in a process of its own. Two builds of llama.cpp cannot share one, and llama.cpp may abort it.
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';

type Methods = Record<string, (...args: never[]) => Promise<unknown>>;
type Reply = { result: unknown } | { error: string; code: unknown };

/** Answers the parent's calls until it disconnects. */
export function answerWith(methods: Methods): void {
  process.on('message', async ({ name, args }: { name: string; args: never[] }) => {
    try {
      process.send?.({ result: await methods[name]?.(...args) } satisfies Reply);
    } catch (error) {
      const { message, code } = error as NodeJS.ErrnoException;
      process.send?.({ error: message, code } satisfies Reply);
    }
  });
  process.on('disconnect', () => process.exit());
}

/** Takes one call at a time. If the process dies, the call fails with its last line, and the next starts another. */
export class Child<Served extends Methods> {
  #process: ChildProcess | undefined;

  constructor(readonly entry: URL) {}

  async call<Name extends keyof Served>(
    name: Name,
    ...args: Parameters<Served[Name]>
  ): Promise<Awaited<ReturnType<Served[Name]>>> {
    this.#process ??= fork(this.entry, {
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      env: { ...process.env, GGML_NO_BACKTRACE: '1' },
    });
    const child = this.#process;
    let log = '';
    child.stderr?.removeAllListeners('data').on('data', (text) => {
      log += text;
    });
    const answered = new AbortController();
    const { signal } = answered;
    const died = once(child, 'close', { signal }).then(([code, cause]) => {
      this.#process = undefined;
      return [{ error: `died (${cause ?? code}): ${log.trim().split('\n').at(-1)}`, code: 'DIED' }];
    });
    child.send({ name, args });
    const [reply]: Reply[] = await Promise.race([once(child, 'message', { signal }), died]);
    answered.abort();
    if (reply && 'error' in reply) throw Object.assign(new Error(reply.error), { code: reply.code });
    return reply?.result as Awaited<ReturnType<Served[Name]>>;
  }

  close(): void {
    this.#process?.disconnect();
  }
}
