export { type Chat, openChat } from './chat.js';
export { PromptTooLongError } from './errors.js';
export type * from './types.js';
