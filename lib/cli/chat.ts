// `pagewise chat`: a conversation in the terminal.
import { createInterface } from 'node:readline';
import { withSampling } from '../chat/defaults.js';
import { openChat } from '../chat/index.js';
import { loadModel } from '../gguf/index.js';
import { Conversation, type Turn } from './chat-conversation.js';
import { readChatTemplate } from './chat-template.js';
import { fileOf } from './model-file.js';
import { loadOptionsOf, type ModelFlags, samplingOf } from './model-flags.js';

export interface ChatFlags extends ModelFlags {
  system?: string;
  maxTokens: number;
}

const PROMPT = '> ';

/** Strips control characters, so that a model's text cannot send escape sequences to the terminal. */
function print(text: string): void {
  process.stdout.write(text.replace(/[^\P{Cc}\n\t]/gu, ''));
}

function describe(turn: Turn): string {
  const { promptTokens, reusedTokens, firstTokenMs, tokensPerSecond, finishReason } = turn;
  const facts = [
    `reused ${reusedTokens} of ${promptTokens} tokens`,
    `first token in ${Math.round(firstTokenMs)} ms`,
  ];
  if (tokensPerSecond !== undefined) facts.push(`${tokensPerSecond.toFixed(1)} tokens/s`);
  if (turn.draftedTokens > 0) facts.push(`accepted ${turn.acceptedTokens} of ${turn.draftedTokens} drafted`);
  if (finishReason === 'length') facts.push('cut short');
  return `[${facts.join(', ')}]`;
}

type Answer = (message: string, signal?: AbortSignal) => Promise<void>;

/** Ctrl-C takes back the turn in progress, or else ends the conversation, as Ctrl-D does. */
async function answerTyped(answer: Answer): Promise<void> {
  const lines = createInterface({ input: process.stdin, output: process.stdout, prompt: PROMPT });
  let turn: AbortController | undefined;
  let open = true;
  lines.on('SIGINT', () => (turn ? turn.abort() : lines.close())).on('close', () => (open = false));
  lines.prompt();
  try {
    for await (const line of lines) {
      turn = new AbortController();
      try {
        if (line.trim() !== '') await answer(line, turn.signal);
      } catch (error) {
        // After Ctrl-C or a prompt that is too long, the conversation goes on without this turn.
        if (!turn.signal.aborted && !(error instanceof RangeError)) throw error;
        print(`\n[dropped: ${(error as Error).message}]\n\n`);
      }
      turn = undefined;
      if (open) lines.prompt();
    }
  } finally {
    lines.close();
  }
  print('\n');
}

/** With no messages, it reads them from the input. */
export async function chat(messages: string[], flags: ChatFlags): Promise<void> {
  const template = await readChatTemplate(flags.chatTemplate);
  const model = await loadModel(await fileOf(flags), { ...loadOptionsOf(flags), maxSequences: 1 });
  try {
    const conversation = new Conversation(await openChat(model, { template }), flags.system);
    const { maxTokens, speculate } = flags;
    const reply = withSampling({ maxTokens, speculate }, model, samplingOf(flags));
    const answer: Answer = async (message, signal) => {
      const turn = await conversation.say(message, { ...reply, signal, onText: print });
      print(`\n${describe(turn)}\n\n`);
    };
    const given = messages.length > 0;
    if (!given && process.stdin.isTTY) return await answerTyped(answer);
    for await (const message of given ? messages : createInterface({ input: process.stdin })) {
      if (message.trim() === '') continue;
      print(`${PROMPT}${message}\n`);
      await answer(message);
    }
  } finally {
    await model.close();
  }
}
