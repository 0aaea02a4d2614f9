// One request, from its body to its last event, in any protocol.
import type { FastifyReply, FastifyRequest } from 'fastify';
import { withSampling } from '../chat/defaults.js';
import type { ModelInfo } from '../model/index.js';
import { readCountTokens } from './anthropic/messages.js';
import { rethrowAsClientError } from './errors.js';
import { sendEvents } from './event-stream.js';
import { hostedTypesIn } from './hosted-tools.js';
import type { InFlight } from './in-flight.js';
import type { Metrics } from './metrics.js';
import type { Settings } from './options.js';
import type { Adapter, AdapterContext, Exchange, Frame, ReplyStream } from './protocol.js';
import { recordOf } from './request-log.js';
import { scopesOf } from './scopes.js';
import { chatOf, type Served } from './served.js';
import { streamText } from './text/stream.js';

export interface Services extends Settings {
  metrics: Metrics;
  inFlight: InFlight;
}

const OUTCOMES = { stop: 'stop', length: 'length', toolCalls: 'tool_calls' };
/** The most log-probabilities, of sampled tokens and their alternatives, that one response holds at once. */
const MAX_HELD_LOGPROBS = 2 ** 18;

function recordStart(metrics: Metrics, { usage, reuse }: ReplyStream): void {
  if (reuse) metrics.lookups.inc({ reason: reuse.reason });
  metrics.promptTokens.inc(usage.promptTokens);
}

function open(served: Served, request: Exchange['request']): Promise<ReplyStream> {
  return 'prompts' in request ? streamText(served.model, request) : chatOf(served).stream(request);
}

const countPrompts = (request: Exchange['request']) => ('prompts' in request ? request.prompts.length : 1);

/** The longest reply whose log-probabilities the writer may hold. */
function roomForLogprobs({ request, writer }: Exchange): number {
  const { logprobs, n = 1 } = request;
  return logprobs !== undefined && writer.holdsLogprobs
    ? Math.floor(MAX_HELD_LOGPROBS / (countPrompts(request) * n * (1 + logprobs)))
    : Infinity;
}

/** For a reply that ended by its length: which of the server's own limits that was, if any. */
function explainCut(
  info: ModelInfo,
  asked: Exchange['request'],
  promptTokens: number,
  logprobsRoom: number,
  cacheSize: string,
) {
  const roomIn = (length: number) => length - promptTokens / countPrompts(asked) + 1;
  const wanted = Math.min(asked.maxTokens ?? Infinity, roomIn(info.contextLength));
  if (logprobsRoom < Math.min(wanted, roomIn(info.cacheLength)))
    return `the reply was cut, since a response holds at most ${MAX_HELD_LOGPROBS} log-probabilities`;
  if (roomIn(info.cacheLength) < wanted)
    return `the reply was cut, since the cache holds only ${info.cacheLength} tokens; raise ${cacheSize}`;
  return undefined;
}

export async function answer(
  services: Services,
  adapter: Adapter,
  request: FastifyRequest,
  reply: FastifyReply,
) {
  const { source, metrics, inFlight, name, keepAliveMs, stalledMs, prefilling, remedies } = services;
  const record = recordOf(reply, services);
  const signal = inFlight.signalOf(reply);
  record.outcome = 'client_gone';

  const scopeOf = await scopesOf(services.userOf, request);
  const served = await source.ready();
  const { model } = served;
  const complete: AdapterContext['complete'] = (asked) => withSampling(asked, model, services.sampling);
  const exchange = await adapter(request.body, { model: name, scopeOf, complete, signal });
  record.leftOutTools = hostedTypesIn(request.body);
  const { request: asked, streamed, writer } = exchange;
  const logprobsRoom = roomForLogprobs(exchange);
  // Every refusal is thrown here, before any prefill. So it gets a proper HTTP status, and after this the
  // headers can go out without waiting for the first token.
  const stream = await open(served, {
    ...complete(asked),
    scope: scopeOf(asked.scope),
    maxTokens: logprobsRoom < (asked.maxTokens ?? Infinity) ? logprobsRoom : asked.maxTokens,
    shift: services.shift ? {} : undefined,
    speculate: services.speculate && asked.speculate,
    signal,
  }).catch((error) => rethrowAsClientError(error, model.info, remedies));
  record.stream = stream;
  if (!signal.aborted) prefilling.add(stream);
  signal.addEventListener('abort', () => prefilling.delete(stream));

  async function* batches(): AsyncGenerator<Frame[]> {
    yield writer.start();
    let [outcome, cachedTokens] = ['', 0];
    for await (const event of stream) {
      if (prefilling.delete(stream)) {
        metrics.firstToken.observe(record.markFirstToken());
        recordStart(metrics, stream);
      }
      // Of several prompts, some are looked up only later.
      const { usage } = stream;
      if (usage.cachedTokens > cachedTokens) metrics.cachedTokens.inc(usage.cachedTokens - cachedTokens);
      cachedTokens = usage.cachedTokens;
      if (event.type === 'finish') outcome = OUTCOMES[event.reason];
      if (event.type === 'finish' && event.reason === 'length')
        record.cutBecause = explainCut(
          model.info,
          asked,
          usage.promptTokens,
          logprobsRoom,
          remedies.cacheSize,
        );
      yield writer.write(event, usage);
    }
    record.outcome = outcome;
    yield writer.end(stream.usage);
  }
  if (!streamed) {
    for await (const _ of batches());
    return writer.body(stream.usage);
  }

  async function* orFailure(): AsyncGenerator<Frame[]> {
    try {
      yield* batches();
    } catch (error) {
      // A response that closes early throws its own error into this generator.
      if (!signal.aborted || inFlight.isClosed) yield writer.fail(record.fail(inFlight.explain(error)));
    }
  }
  return sendEvents(reply, orFailure(), { afterMs: keepAliveMs, frame: () => writer.keepAlive() }, stalledMs);
}

export async function countTokens(services: Services, request: FastifyRequest, reply: FastifyReply) {
  const signal = services.inFlight.signalOf(reply);
  const scopeOf = await scopesOf(services.userOf, request);
  const asked = readCountTokens(request.body);
  const chat = chatOf(await services.source.ready());
  const count = await chat
    .countTokens({ ...asked, scope: scopeOf(asked.scope), signal })
    .catch((error) => rethrowAsClientError(error, chat.model.info, services.remedies));
  return { input_tokens: count };
}
