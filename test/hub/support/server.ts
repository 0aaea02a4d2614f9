import { createHash } from 'node:crypto';
import { createServer, type RequestListener, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished, vi } from 'vitest';
import { temporaryFolder } from '../../support/folders.js';

const PAGE_FILES = 4;
const SETTINGS = /^(HF_|HUGGINGFACE_)|^(https?|no)_proxy$/i;

export const sha256 = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');

/** A server on a port of its own, until the test ends. */
export async function listen(listener: RequestListener) {
  const server = createServer(listener);
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const stop = () => server.close().closeAllConnections();
  onTestFinished(stop);
  return { server, stop, origin: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

/**
 * A stand-in for Hugging Face with the one repository `our/model`. Like the hub, it lists files in pages and
 * redirects downloads to another origin, with a signature. For the rest of the test, the environment names it
 * and an empty HF_HOME.
 */
export async function startHub(files: Map<string, Buffer>) {
  const hub = {
    home: temporaryFolder(),
    /** The files that have been asked for, and the first byte of each request. */
    fetched: [] as string[],
    starts: [] as number[],
    token: undefined as string | undefined,
    /** The tokens that have reached the other origin. */
    leaked: [] as string[],
    servesRanges: true,
    /** Each answers one request to the hub itself, in place of it. */
    faults: [] as ((response: ServerResponse) => unknown)[],
    /** `bytes` are those that were asked for. */
    send: (response: ServerResponse, bytes: Buffer, _path: string): unknown => response.end(bytes),
  };
  const storage = await listen(({ url, headers }, response) => {
    const path = decodeURIComponent(new URL(url, storage.origin).pathname.slice(1));
    const bytes = files.get(path);
    const start = Number(/^bytes=(\d+)-$/.exec(headers.range ?? '')?.[1] ?? 0);
    if (headers.authorization) hub.leaked.push(headers.authorization);
    hub.fetched.push(path);
    hub.starts.push(start);
    if (start === 0 || !hub.servesRanges) return hub.send(response, bytes, path);
    response.statusCode = 206;
    response.setHeader('content-range', `bytes ${start}-${bytes.length - 1}/${bytes.length}`);
    hub.send(response, bytes.subarray(start), path);
  });
  const { origin, stop } = await listen(({ url, headers }, response) => {
    if (hub.faults.length > 0) return hub.faults.shift()(response);
    const { pathname, searchParams } = new URL(url, origin);
    const [, route, rest] =
      /^\/(api\/models\/our\/model\/tree\/main$|our\/model\/resolve\/main\/)(.*)/.exec(pathname) ?? [];
    if (!route || headers.authorization !== (hub.token && `Bearer ${hub.token}`))
      return response.writeHead(401).end();
    if (route.startsWith('our'))
      return response.writeHead(302, { location: `${storage.origin}/${rest}?signature=secret` }).end();
    const first = Number(searchParams.get('cursor'));
    const page = [...files].slice(first, first + PAGE_FILES).map(([path, bytes]) => {
      const lfs = { oid: sha256(bytes) };
      return { type: 'file', path, size: bytes.length, ...(!path.endsWith('.json') && { lfs }) };
    });
    if (first + PAGE_FILES < files.size)
      response.setHeader('link', `<${origin}${pathname}?cursor=${first + PAGE_FILES}>; rel="next"`);
    response.end(JSON.stringify(page));
  });
  for (const name of Object.keys(process.env)) if (SETTINGS.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv('HF_ENDPOINT', origin);
  vi.stubEnv('HF_HOME', hub.home);
  onTestFinished(() => void vi.unstubAllEnvs());
  return Object.assign(hub, { origin, stop });
}
