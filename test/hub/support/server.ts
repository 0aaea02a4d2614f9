import { createHash } from 'node:crypto';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished, vi } from 'vitest';
import { temporaryFolder } from '../../support/folders.js';

const PAGE_FILES = 4;

/**
 * A stand-in for Hugging Face with the one repository `our/model`. Like the hub, it lists files in pages and
 * redirects downloads. For the rest of the test, the environment names it and an empty HF_HOME.
 */
export async function startHub(files: Map<string, Buffer>) {
  const hub = {
    home: temporaryFolder(),
    /** The files that have been asked for. */
    fetched: [] as string[],
    token: undefined as string | undefined,
    send: (response: ServerResponse, bytes: Buffer, _path: string): unknown => response.end(bytes),
  };
  const server = createServer(({ url, headers }, response) => {
    const { pathname, searchParams } = new URL(url, origin);
    const [, route, rest] =
      /^\/(api\/models\/our\/model\/tree\/main$|our\/model\/resolve\/main\/|cdn\/)(.*)/.exec(pathname) ?? [];
    if (!route || headers.authorization !== (hub.token && `Bearer ${hub.token}`))
      return response.writeHead(401).end();
    if (route.startsWith('our')) return response.writeHead(302, { location: `/cdn/${rest}` }).end();
    if (route === 'cdn/') {
      const path = decodeURIComponent(rest);
      hub.fetched.push(path);
      return hub.send(response, files.get(path), path);
    }
    const first = Number(searchParams.get('cursor'));
    const page = [...files].slice(first, first + PAGE_FILES).map(([path, bytes]) => {
      const lfs = { oid: createHash('sha256').update(bytes).digest('hex') };
      return { type: 'file', path, size: bytes.length, ...(!path.endsWith('.json') && { lfs }) };
    });
    if (first + PAGE_FILES < files.size)
      response.setHeader('link', `<${origin}${pathname}?cursor=${first + PAGE_FILES}>; rel="next"`);
    response.end(JSON.stringify(page));
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const env = {
    HF_ENDPOINT: origin,
    HF_HOME: hub.home,
    HF_TOKEN: undefined,
    HF_HUB_CACHE: undefined,
    HUGGINGFACE_HUB_CACHE: undefined,
  };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const stop = () => server.close().closeAllConnections();
  onTestFinished(() => {
    vi.unstubAllEnvs();
    stop();
  });
  return Object.assign(hub, { stop });
}
