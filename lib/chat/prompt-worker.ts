// The thread that builds prompts. The tokenizer is with the model, so its calls go back through the caller.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { deserializeError, serializeError } from '../model/protocol.js';
import { Tokenizer } from '../model/tokenizer.js';
import { PromptTooLongError } from './errors.js';
import { PromptBuilder } from './prompt.js';
import type { Answer, FromThread, ThreadSettings, ToThread } from './prompt-thread.js';

const port = parentPort as MessagePort;
const post = (message: FromThread): void => port.postMessage(message);
const { vocabulary, template, memoryBytes } = workerData as ThreadSettings;

const waiting = new Map<number, (answer: Answer) => void>();
let nextId = 0;
const tokenizer = new Tokenizer(vocabulary, async (text) => {
  const id = nextId++;
  post({ kind: 'encode', id, text });
  const { result, error } = await new Promise<Answer>((resolve) => waiting.set(id, resolve));
  waiting.delete(id);
  if (error) throw deserializeError(error);
  return result as Int32Array;
});

const loading = PromptBuilder.of(tokenizer, template, memoryBytes);
// Not lost: the first message is `describe`, which awaits this promise and reports its error.
loading.catch(() => {});

port.on('message', async (message: ToThread) => {
  if (message.kind === 'answer') return waiting.get(message.id)?.(message);
  if (message.kind === 'remember') return (await loading).remember(message.reply);
  const { id } = message;
  try {
    const builder = await loading;
    const { stopTokens, skippedTokens, addsSpace } = builder;
    const result =
      message.kind === 'build'
        ? await builder.build(message.request, message.limit)
        : { stopTokens, skippedTokens, addsSpace };
    post({ kind: 'answer', id, result });
  } catch (error) {
    const tokens = error instanceof PromptTooLongError ? error.tokens : undefined;
    post({ kind: 'answer', id, error: { ...serializeError(error), tokens } });
  }
});
