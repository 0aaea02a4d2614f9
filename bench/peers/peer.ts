import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { Contender } from '../../lib/bench/measure.js';
import { rotatedBytes, type Types, type Workload } from '../../lib/bench/workloads.js';

export const PEERS = {
  'llama.cpp': 'llama_cpp',
  PyTorch: 'pytorch',
  'ONNX Runtime': 'onnx_runtime',
} as const;

interface Reply {
  version?: string;
  note?: string;
  unsupported?: string;
  ms?: number;
}

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

/** A peer in a process of its own, which times its own calls. */
export class Peer implements Contender {
  readonly name: string;
  version = '';
  readonly #process: ChildProcessWithoutNullStreams;
  readonly #lines: AsyncIterator<string>;

  private constructor(name: string, module: string) {
    const python = here('build/venv/bin/python');
    if (!existsSync(python)) throw new Error('the peers are not installed; run bench/peers/install');
    this.name = name;
    // NumPy's threads would spin beside the peer's, and unbound OpenMP threads can wake up on one core.
    const env = {
      ...process.env,
      OPENBLAS_NUM_THREADS: '1',
      OMP_PROC_BIND: 'true',
      ORT_DISABLE_TELEMETRY: '1',
    };
    this.#process = spawn(python, ['-B', here('serve.py'), module], { env });
    this.#process.stderr.pipe(process.stderr);
    this.#lines = createInterface(this.#process.stdout)[Symbol.asyncIterator]();
  }

  static async start(name: string, module: string): Promise<Peer> {
    const peer = new Peer(name, module);
    peer.version = (await peer.#reply()).version ?? '';
    return peer;
  }

  /** Sets the workload up and checks the peer's output. Resolves to whether the peer can run it. */
  async prepare(workload: Workload, types: Types, threads: number): Promise<boolean> {
    return (
      (await this.#ask({ workload, ...types, threads, rotatedBytes: rotatedBytes(workload) })).unsupported ===
      undefined
    );
  }

  async run(): Promise<number> {
    return (await this.#ask({})).ms ?? Number.NaN;
  }

  close(): void {
    this.#process.stdin.end();
  }

  #ask(request: object): Promise<Reply> {
    this.#process.stdin.write(`${JSON.stringify(request)}\n`);
    return this.#reply();
  }

  async #reply(): Promise<Reply> {
    const line = await this.#lines.next();
    if (line.done) throw new Error(`${this.name} failed`);
    return JSON.parse(line.value);
  }
}
