// The plugin's options, and their checks.
import type { FastifyRequest } from 'fastify';
import type { Registry } from 'prom-client';
import { toSampling } from '../chat/defaults.js';
import type { Chat } from '../chat/index.js';
import * as check from '../checks.js';
import type { RecommendedSampling } from '../model/index.js';
import { type Store, toStore } from '../store/store.js';
import type { Guard } from './guard.js';
import { ModelSource } from './model-source.js';
import type { ReplyStream } from './protocol.js';
import { OPTIONS, type Remedies } from './remedies.js';
import type { UserOf } from './scopes.js';
import { type Source, sourceOf } from './served.js';
import { toHost, toOrigin } from './sites.js';

export interface RoutesOptions {
  /** The routes never close it. A function gives the current one, for a service that replaces a model. */
  chat: Chat | (() => Chat);
  /**
   * Names the request's user. Requests share cached tokens and items of Responses only if this is equal. It runs
   * after all of the application's hooks, and refuses a request by throwing an error with a `statusCode`.
   */
  scope(request: FastifyRequest): string | Promise<string>;
  /** Refuses what pages in a browser send, by its Host and Origin. It is for routes with no authentication. */
  guard?: Guard;
  /** What replies call the model. Default `'pagewise'`. */
  name?: string;
  /** Defaults that come before the model's own. */
  sampling?: RecommendedSampling;
  /** Reuses text that has moved within a prompt, which is approximate. Default false. */
  shift?: boolean;
  /** If false, no request speculates, whatever it asks for. Default true. */
  speculate?: boolean;
  /** Keeps the items of Responses across restarts. It must stay open until the application has closed. */
  store?: Store;
  /** Gets the metrics. Each registration needs its own. */
  registry?: Registry;
  /** Default 8 MiB. */
  maxBodyBytes?: number;
  /** How long a stream may be silent. Default 10 s. */
  keepAliveMs?: number;
  /** A client that reads nothing of its stream for this long is taken to have gone. Default 5 minutes. */
  stalledMs?: number;
}

/** `pagewise serve` may give more than a service can. */
export interface PluginOptions extends Omit<RoutesOptions, 'chat' | 'scope'> {
  chat: RoutesOptions['chat'] | ModelSource;
  scope: UserOf;
  command?: {
    remedies: Remedies;
    /** The routes keep in here the streams that have had no token yet. */
    prefilling?: Set<ReplyStream>;
  };
}

const FIELDS = [
  ...['chat', 'scope', 'guard', 'name', 'sampling', 'shift', 'speculate', 'store', 'registry'],
  ...['maxBodyBytes', 'keepAliveMs', 'stalledMs'],
  // Fastify's own.
  ...['prefix', 'logLevel', 'logSerializers'],
];

function toSource(chat: PluginOptions['chat']): Source {
  if (chat instanceof ModelSource) return chat;
  const current = typeof chat === 'function' ? chat : () => chat;
  check.methods('chat', current(), ['stream', 'countTokens']);
  return sourceOf(current);
}

function toGuard(guard: unknown): Guard {
  const { hosts = [], origins = [] } = check.fields('guard', guard, ['hosts', 'origins']);
  return {
    hosts: check.list('guard.hosts', hosts, toHost),
    origins: check.list('guard.origins', origins, toOrigin),
  };
}

export function toSettings({ command, ...options }: PluginOptions) {
  check.fields('options', options, FIELDS);
  const { chat, scope, guard, name = 'pagewise', sampling = {}, shift = false, speculate = true } = options;
  const { store, registry, maxBodyBytes = 2 ** 23, keepAliveMs = 10_000, stalledMs = 300_000 } = options;
  if (typeof scope !== 'function')
    throw check.wrongType('scope', "a function that names a request's user", scope);
  if (registry !== undefined) check.methods('registry', registry, ['registerMetric']);
  return {
    source: toSource(chat),
    userOf: scope,
    guard: guard === undefined ? undefined : toGuard(guard),
    name: check.string('name', name),
    sampling: toSampling(sampling),
    shift: check.boolean('shift', shift),
    speculate: check.boolean('speculate', speculate),
    store: store === undefined ? undefined : toStore(store),
    registry,
    maxBodyBytes: check.integer('maxBodyBytes', maxBodyBytes, 1, Number.MAX_SAFE_INTEGER),
    keepAliveMs: check.integer('keepAliveMs', keepAliveMs, 1),
    stalledMs: check.integer('stalledMs', stalledMs, 1),
    remedies: command?.remedies ?? OPTIONS,
    prefilling: command?.prefilling ?? new Set<ReplyStream>(),
  };
}

export type Settings = ReturnType<typeof toSettings>;
