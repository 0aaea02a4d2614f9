// Completes one file on disk, from the byte where it ends.
import { createHash } from 'node:crypto';
import { constants, type FileHandle, open } from 'node:fs/promises';
import { type Connection, PassingError } from './connection.js';

export interface Source {
  url: string;
  size: number;
  sha256: string | undefined;
}

const READ_BYTES = 2 ** 20;

/** A file that only grows or is emptied, with the hash of what it holds. */
class GrowingFile {
  length = 0;
  #hash = createHash('sha256');
  readonly #handle: FileHandle;
  readonly #report: (length: number) => void;

  constructor(handle: FileHandle, report: (length: number) => void) {
    this.#handle = handle;
    this.#report = report;
  }

  #count(bytes: Uint8Array): void {
    this.#hash.update(bytes);
    this.length += bytes.length;
    this.#report(this.length);
  }

  /** Takes in what an earlier download left. */
  async read(signal?: AbortSignal): Promise<void> {
    const buffer = new Uint8Array(READ_BYTES);
    for (;;) {
      signal?.throwIfAborted();
      const { bytesRead } = await this.#handle.read(buffer, 0, READ_BYTES, this.length);
      if (bytesRead === 0) return;
      this.#count(buffer.subarray(0, bytesRead));
    }
  }

  async append(bytes: Uint8Array): Promise<void> {
    for (let done = 0; done < bytes.length; ) {
      done += (await this.#handle.write(bytes, done, bytes.length - done, this.length + done)).bytesWritten;
    }
    this.#count(bytes);
  }

  async empty(): Promise<void> {
    await this.#handle.truncate(0);
    this.length = 0;
    this.#hash = createHash('sha256');
  }

  digest(): string {
    return this.#hash.copy().digest('hex');
  }
}

async function fetchRest(hub: Connection, { url, size }: Source, file: GrowingFile): Promise<void> {
  const response = await hub.get(url, file.length > 0 ? { range: `bytes=${file.length}-` } : {});
  // A server may ignore the range, and send the whole file.
  if (response.status !== 206) await file.empty();
  for await (const chunk of response.body ?? []) {
    if (file.length + chunk.length > size) {
      await file.empty();
      throw new Error(`got more than its ${size} bytes`);
    }
    await file.append(chunk);
  }
  if (file.length < size) throw new PassingError(`got ${file.length} of its ${size} bytes`);
}

/** After a failure, `path` holds the start of the file as far as it came, or nothing if that was wrong. */
export async function transfer(
  hub: Connection,
  source: Source,
  path: string,
  report: (length: number) => void,
  signal?: AbortSignal,
): Promise<void> {
  const handle = await open(path, constants.O_RDWR | constants.O_CREAT);
  try {
    const file = new GrowingFile(handle, report);
    await file.read(signal);
    let furthest = file.length;
    const advanced = () => {
      const before = furthest;
      furthest = Math.max(furthest, file.length);
      return furthest > before;
    };
    let isResumed = file.length > 0;
    await hub.retry(async () => {
      isResumed ||= file.length > 0;
      if (file.length < source.size) await fetchRest(hub, source, file);
      if (file.length === source.size && (!source.sha256 || file.digest() === source.sha256)) return;
      await file.empty();
      // The fault may have been in the earlier bytes, so a file that came in pieces is fetched once more.
      const Fault = isResumed ? PassingError : Error;
      isResumed = false;
      throw new Fault('its SHA-256 is not the one that the hub lists');
    }, advanced);
    await handle.sync();
  } finally {
    await handle.close();
  }
}
