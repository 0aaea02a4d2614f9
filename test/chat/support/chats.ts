import { onTestFinished } from 'vitest';
import { type Chat, type ChatRequest, openChat } from '../../../lib/chat/index.js';
import { PromptBuilder } from '../../../lib/chat/prompt.js';
import { Renderer } from '../../../lib/chat/renderer.js';
import { toRequest } from '../../../lib/chat/request.js';
import type { Model, ModelOptions, Tokenizer } from '../../../lib/model/index.js';
import { type EngineScript, scriptedModel } from './scripted.js';
import { scriptedTokenizer } from './scripted-tokenizer.js';

export const user = (content: string) => ({ role: 'user' as const, content });
export const system = (content: string) => ({ role: 'system' as const, content });
export const assistant = (content: string) => ({ role: 'assistant' as const, content });

export const WEATHER = {
  name: 'weather',
  description: 'The forecast',
  parameters: {
    type: 'object',
    properties: { zip: { type: 'string' }, days: { type: 'integer' } },
    required: ['zip', 'days'],
  },
};

/** The chat and its model last until the test ends. */
export async function chatOn(model: Model): Promise<Chat> {
  onTestFinished(() => model.close());
  const chat = await openChat(model);
  onTestFinished(() => chat.close());
  return chat;
}

export async function scriptedChat(script: EngineScript, options?: ModelOptions): Promise<Chat> {
  return chatOn(await scriptedModel(script, options));
}

/** Builds prompts on this thread. */
export async function prompter(tokenizer: Tokenizer, memoryBytes = 2 ** 26) {
  const builder = await PromptBuilder.of(
    tokenizer,
    tokenizer.info.chatTemplate,
    memoryBytes,
    async (settings) => {
      const renderer = new Renderer(settings);
      return async (_, step) => step(renderer as never);
    },
  );
  const build = (request: ChatRequest, limit?: number) => builder.build(toRequest(request).prompt, limit);
  const render = async (request: ChatRequest) => tokenizer.decode((await build(request)).tokens);
  return { builder, build, render, tokenizer };
}

/** The same, with no model. `spell` knows the replies. */
export async function prompterFor(template?: string, ...replies: string[]) {
  const { tokenizer, spell } = scriptedTokenizer({ template, replies: replies.map((say) => ({ say })) });
  return { ...(await prompter(tokenizer)), spell };
}
