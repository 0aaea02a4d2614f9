// The thread that builds prompts. The tokenizer is with the model, so its calls go back through the caller.
import { PagewiseError } from '../errors.js';
import type { Remote } from '../model/rpc.js';
import { connectToParent } from '../model/thread.js';
import { Tokenizer } from '../model/tokenizer.js';
import { PromptTooLongError } from './errors.js';
import { PromptBuilder } from './prompt.js';
import type { PromptCallerCalls, PromptCalls } from './prompt-thread.js';
import { startRenderers } from './render-pool.js';

let builder: PromptBuilder | undefined;
const building = new Map<number, AbortController>();

const caller: Remote<PromptCallerCalls> = connectToParent({
  async start(vocabulary, { template, memoryBytes, deadlineMs }) {
    const tokenizer = new Tokenizer(vocabulary, (texts) => caller.encode(texts));
    builder = await PromptBuilder.of(tokenizer, template, memoryBytes, (settings) =>
      startRenderers(settings, deadlineMs),
    );
    const { stopTokens, skippedTokens, addsSpace, description } = builder;
    return { stopTokens, skippedTokens, addsSpace, description };
  },
  async build(id, request, limit) {
    const controller = new AbortController();
    building.set(id, controller);
    try {
      return await (builder as PromptBuilder).build(request, limit, controller.signal);
    } catch (error) {
      if (error instanceof PromptTooLongError) return error.tokens;
      throw error;
    } finally {
      building.delete(id);
    }
  },
  abort: (id) => building.get(id)?.abort(new PagewiseError('ABORTED', 'the request was aborted')),
  rememberPrompt: (scope, tokens) => builder?.recentPrompts.add(scope, tokens),
  remember: (reply) => builder?.remember(reply),
} satisfies PromptCalls);
