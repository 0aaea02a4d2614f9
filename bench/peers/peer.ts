import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';
import type { Contender } from '../../lib/bench/measure.js';
import { rotatedBytes } from '../../lib/bench/workloads.js';
import { pythonCommand, type Venv } from './python.js';
import { ERROR_LIMITS, type Size } from './rows.js';
import type { Sample } from './sample.js';
import type { Result } from './score.js';

interface Installation {
  module: string;
  venv?: Venv;
}

export const PEERS: Record<string, Installation> = {
  PACE: { module: 'amd_pace', venv: 'venv-torch-2.13' },
  SGLang: { module: 'sglang_cpu', venv: 'venv-torch-2.13' },
  OpenVINO: { module: 'open_vino' },
  vLLM: { module: 'vllm_cpu', venv: 'venv-torch-2.13' },
  'llama.cpp': { module: 'llama_cpp' },
  PyTorch: { module: 'pytorch' },
  'ONNX Runtime': { module: 'onnx_runtime' },
};

export interface Refusal {
  unsupported: string;
}

/** A peer in a process of its own, which times its own calls. */
export class Peer implements Contender {
  readonly name: string;
  version = '';
  readonly #process: ChildProcessByStdio<Writable, Readable, null>;
  readonly #exit: Promise<unknown[]>;
  readonly #lines: AsyncIterator<string>;

  private constructor(name: string, { module, venv }: Installation) {
    const { python, args, env } = pythonCommand('serve.py', venv);
    this.name = name;
    this.#process = spawn(python, [...args, module], { env, stdio: ['pipe', 'pipe', 'inherit'] });
    this.#exit = once(this.#process, 'exit');
    this.#lines = createInterface(this.#process.stdout)[Symbol.asyncIterator]();
  }

  /** Resolves to the peer, or to why it cannot run on this machine. */
  static async start(name: string, installation: Installation): Promise<Peer | Refusal> {
    const peer = new Peer(name, installation);
    const reply = await peer.#reply<{ version: string } | Refusal>();
    if ('unsupported' in reply) return reply;
    peer.version = reply.version;
    return peer;
  }

  /** Sets the row up, checks the output of each of the peer's settings, and keeps the fastest. */
  async prepare({ workload, folder }: Sample, size: Size, threads: number): Promise<Result | Refusal> {
    const errorLimit = ERROR_LIMITS[size];
    const request = { workload, folder, size, threads, errorLimit, rotatedBytes: rotatedBytes(workload) };
    const reply = await this.#ask<Omit<Result, 'name'> | Refusal>(request);
    return 'unsupported' in reply ? reply : { name: this.name, ...reply };
  }

  async run(): Promise<number> {
    return (await this.#ask<{ ms: number }>({})).ms;
  }

  close(): void {
    this.#process.stdin.end();
  }

  #ask<Reply>(request: object): Promise<Reply> {
    this.#process.stdin.write(`${JSON.stringify(request)}\n`);
    return this.#reply();
  }

  async #reply<Reply>(): Promise<Reply> {
    const line = await this.#lines.next();
    if (!line.done) return JSON.parse(line.value);
    const [status, signal] = await this.#exit;
    throw new Error(`${this.name} failed with ${signal ?? `status ${status}`}`);
  }
}
