import type * as Ort from 'onnxruntime-node';
import { PagewiseError } from '../index.js';
import type { Gate } from './gate.js';
import type { Assembly, Route } from './graph/assemble.js';

export interface Value {
  data: Float32Array | BigInt64Array;
  dims: readonly number[];
}

export type Values = Map<string, Value>;

/** The dynamic linker gives every copy of onnxruntime-node the library that the first copy loaded. */
export function explainImportFailure({ message }: Error): PagewiseError {
  const advice = /version `VERS_[\d.]+' not found/.test(message)
    ? 'another package, such as Transformers.js, has loaded another version of onnxruntime-node into this ' +
      'process; add "overrides": { "onnxruntime-node": "$onnxruntime-node" } to package.json, and install afresh'
    : 'pagewise/onnx needs onnxruntime-node; run `npm install onnxruntime-node`';
  return new PagewiseError('UNSUPPORTED', `${advice}. Loading it failed: ${message}`);
}

async function importRuntime(): Promise<typeof Ort> {
  try {
    return await import('onnxruntime-node');
  } catch (error) {
    throw explainImportFailure(error as Error);
  }
}

/** ONNX Runtime's message, without its mentions of the If nodes on the way to the one that failed. */
function messageOf(error: unknown): string {
  return (error as Error).message.replace(
    /Non-zero status code [\w ]+ If node\. Name:'' Status Message: /g,
    '',
  );
}

/** Runs a partitioned model's subgraphs in ONNX Runtime. */
export class Session {
  readonly #runtime: typeof Ort;
  readonly #session: Ort.InferenceSession;
  readonly #gate: Gate;
  readonly #calls: (Route & { feeds: Record<string, Ort.Tensor>; fetches: string[] })[];

  private constructor(runtime: typeof Ort, session: Ort.InferenceSession, assembly: Assembly, gate: Gate) {
    this.#runtime = runtime;
    this.#session = session;
    this.#gate = gate;
    const { Tensor } = runtime;
    const unused = Array.from(assembly.inputSlots, ([slot, type]) => [slot, new Tensor(type, [0], [1])]);
    this.#calls = assembly.routes.map((route) => {
      const choices = Object.entries(route.choices).map(([name, on]) => [name, new Tensor('bool', [on], [])]);
      const feeds = Object.fromEntries([...unused, ...choices]);
      return { ...route, feeds, fetches: route.outputs.map(({ slot }) => slot) };
    });
  }

  static async create(
    assembly: Assembly,
    weightsFolder: string,
    threads: number,
    gate: Gate,
  ): Promise<Session> {
    const runtime = await gate.pass(importRuntime);
    const options: Ort.InferenceSession.SessionOptions = {
      intraOpNumThreads: threads,
      // A memory pattern is kept for each shape seen, and steps come in every size.
      enableMemPattern: false,
      // Failures are thrown, so the log would only repeat them.
      logSeverityLevel: 4,
      extra: {
        session: {
          model_external_initializers_file_folder_path: weightsFolder,
          // Its threads must stop spinning after each call, to leave the cores to attention.
          force_spinning_stop: '1',
        },
      },
    };
    try {
      const session = await gate.pass(() => runtime.InferenceSession.create(assembly.bytes, options));
      return new Session(runtime, session, assembly, gate);
    } catch (error) {
      const reason = messageOf(error);
      throw new PagewiseError('UNSUPPORTED', `cannot run this model: ONNX Runtime refused it: ${reason}`);
    }
  }

  /** Runs a subgraph on the inputs that `read` gives, and returns its outputs. */
  async run(subgraph: number, read: (name: string) => Value): Promise<Values> {
    const call = this.#calls[subgraph];
    if (!call) throw new RangeError(`there is no subgraph ${subgraph}`);
    const feeds = { ...call.feeds };
    for (const { slot, value, type } of call.inputs) {
      const { data, dims } = read(value);
      feeds[slot] = new this.#runtime.Tensor(type, data, dims);
    }
    const results = await this.#gate
      .pass(() => this.#session.run(feeds, call.fetches))
      .catch((error) => {
        throw new PagewiseError('MODEL_FAILED', messageOf(error));
      });
    return new Map(call.outputs.map(({ slot, value }) => [value, results[slot] as Value]));
  }

  release(): Promise<void> {
    return this.#gate.pass(() => this.#session.release());
  }
}
