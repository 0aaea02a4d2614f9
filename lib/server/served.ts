// A model as the server has it, with or without a chat template.
import { type Chat, openChat } from '../chat/index.js';
import type { Model } from '../model/index.js';
import { Failure } from './errors.js';

export interface Served {
  model: Model;
  /** Undefined if there is no template. Only the routes that take a text work then. */
  chat: Chat | undefined;
}

/** Where the routes get their model. */
export interface Source {
  /** Its model may have stopped. */
  readonly latest: Served;
  /** Waits for a load that is under way. */
  ready(): Promise<Served>;
}

export function sourceOf(current: () => Chat): Source {
  return {
    get latest() {
      const chat = current();
      return { model: chat.model, chat };
    },
    async ready() {
      return this.latest;
    },
  };
}

/** `template` replaces the model's own. If this fails, it closes the model. */
export async function toServed(model: Model, template?: string): Promise<Served> {
  if (model.tokenizer && !(template ?? model.tokenizer.info.chatTemplate)) return { model, chat: undefined };
  try {
    return { model, chat: await openChat(model, { template }) };
  } catch (error) {
    await model.close();
    throw error;
  }
}

export function chatOf({ chat }: Served): Chat {
  if (chat) return chat;
  throw new Failure(
    400,
    'no_chat_template',
    'this model has no chat template; use /v1/completions or /infill, or start the server with --chat-template FILE',
  );
}
