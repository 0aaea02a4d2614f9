const INSIDE = 0;
const SHUT = 1;

/**
 * Node stops its workers when the process exits, and stopping one inside ONNX Runtime aborts the process.
 * So the worker calls ONNX Runtime through this gate, and the main thread shuts it on the way out.
 */
export class Gate {
  readonly flags: Int32Array;

  constructor(flags: Int32Array = new Int32Array(new SharedArrayBuffer(8))) {
    this.flags = flags;
  }

  /** Never settles once the gate is shut. */
  async pass<Result>(call: () => Promise<Result>): Promise<Result> {
    Atomics.store(this.flags, INSIDE, 1);
    try {
      return Atomics.load(this.flags, SHUT) ? new Promise(() => {}) : await call();
    } finally {
      Atomics.store(this.flags, INSIDE, 0);
      Atomics.notify(this.flags, INSIDE);
    }
  }

  /** Blocks until the call in progress has ended. The limit is for a worker that died in one. */
  shut(limitMs = 60_000): void {
    Atomics.store(this.flags, SHUT, 1);
    Atomics.wait(this.flags, INSIDE, 1, limitMs);
  }
}
