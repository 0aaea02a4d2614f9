import { onTestFinished } from 'vitest';
import { ModelSource } from '../../../lib/server/model-source.js';
import { toServed } from '../../../lib/server/served.js';
import { createServer, type ServerOptions } from '../../../lib/server/server.js';
import { scriptedModel } from '../../chat/support/scripted.js';
import { metricAt } from './process.js';

type Script = Parameters<typeof scriptedModel>[0];

export const user = (content: unknown) => ({ role: 'user', content });

/** The least that each route takes. */
export const ROUTES = {
  'chat/completions': (text: string) => ({ messages: [user(text)] }),
  responses: (text: string) => ({ input: text }),
  messages: (text: string) => ({ messages: [user(text)] }),
};
export type Route = keyof typeof ROUTES;
export const EACH_ROUTE = Object.keys(ROUTES) as Route[];

/** A server in this process, on a scripted model. */
export async function openServer(script: Script, options: Partial<ServerOptions> = {}, modelOptions = {}) {
  const source = await ModelSource.of(async () => toServed(await scriptedModel(script, modelOptions)));
  return serveFrom(source, options);
}

export async function serveFrom(source: ModelSource, options: Partial<ServerOptions>) {
  const { model, chat } = source.latest;
  const log: Record<string, unknown>[] = [];
  const write = (line: string) => void log.push(JSON.parse(line));
  const server = createServer({
    source,
    name: 'scripted',
    maxBodyBytes: 2 ** 23,
    log: { write },
    ...options,
  });
  const url = await server.listen({ host: '127.0.0.1', port: 0 });
  void source.supervise(server.log);
  const post = (route: string, body: unknown, { headers, signal }: RequestInit = {}) =>
    fetch(new URL(route, `${url}/v1/`), {
      method: 'POST',
      headers: { 'content-type': 'application/json', ...headers },
      body: typeof body === 'string' ? body : JSON.stringify(body),
      signal,
    });
  return {
    url,
    model,
    chat,
    log,
    post,
    async ask(route: string, body: unknown, init?: RequestInit) {
      const response = await post(route, body, init);
      return { status: response.status, body: await response.json() };
    },
    metric: (name: string, headers = {}) => metricAt(url, name, headers),
    async close() {
      await server.close();
      await source.close();
    },
  };
}

export async function openForTest(...given: Parameters<typeof openServer>) {
  const server = await openServer(...given);
  onTestFinished(server.close);
  return server;
}

export type TestServer = Awaited<ReturnType<typeof openServer>>;

/** The JSON of a stream's events. */
export function eventsIn(text: string) {
  return Array.from(text.matchAll(/^data: (\{.*)$/gm), ([, data]) => JSON.parse(data));
}
