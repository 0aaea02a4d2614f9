// What the clients say. This project's manual is the system prompt, and its C++ is what the tools return.
import { readdirSync, readFileSync } from 'node:fs';
import { openChat } from '../../lib/chat/index.js';
import * as check from '../../lib/checks.js';
import { loadModel } from '../../lib/gguf/index.js';
import { flags } from './flags.js';

export interface Workload {
  system: string;
  /** For each client, its task and then a tool's result for each later turn. */
  scripts: string[][];
  /** Tokens that would end a reply early, or be left out of its text. */
  banned: number[];
}

/** In ASCII, so that it can be cut at any token. */
function textIn(folder: string, extension: string): string {
  const url = new URL(`../../${folder}/`, import.meta.url);
  return readdirSync(url)
    .filter((name) => name.endsWith(extension))
    .sort()
    .map((name) => readFileSync(new URL(name, url), 'utf8'))
    .join('\n')
    .replace(/[^\n -~]|<\|/g, '');
}

const task = (client: number, code: string) => `${client + 1}. Find the bug that starts here:\n${code}`;
/** As Qwen's templates write it. SmolLM2's has no tools. */
const result = (code: string) => `<tool_response>\n${code}\n</tool_response>`;

/** Sized by the model's own tokenizer and template, so that the last reply ends near `--tokens`. */
export async function workloadFor(clients: number): Promise<Workload> {
  await using model = await loadModel(flags.model, { threads: 1 });
  await using chat = await openChat(model);
  const tokenizer = model.tokenizer as NonNullable<typeof model.tokenizer>;
  const source = async (text: string) => {
    const tokens = await tokenizer.encode(text);
    let next = 0;
    return (length: number) =>
      tokenizer.decode(Array.from({ length }, () => tokens[next++ % tokens.length] as number));
  };
  const [prose, code] = [await source(textIn('docs', '.md')), await source(textIn('native/cache', '.cpp'))];

  const system = prose(flags.system);
  const bare = await chat.countTokens({
    messages: [
      { role: 'system', content: system },
      { role: 'user', content: task(0, '') },
      ...Array.from({ length: flags.turns - 1 }, () => [
        { role: 'assistant' as const, content: '' },
        { role: 'user' as const, content: result('') },
      ]).flat(),
    ],
  });
  const left = flags.tokens - bare - flags.turns * flags.reply;
  check.integer('what --tokens leaves for tool results', left, flags.turns);
  // Results are a half, one or one and a half times the mean, and differ between the clients of a turn.
  const scripts = Array.from({ length: clients }, (_, client) => {
    const weights = Array.from({ length: flags.turns }, (_, turn) => 1 + ((client + turn) % 3));
    const unit = left / weights.reduce((sum, weight) => sum + weight);
    return weights
      .map((weight) => code(Math.round(weight * unit)))
      .map((text, turn) => (turn === 0 ? task(client, text) : result(text)));
  });
  const { stopTokens, controlTokens } = tokenizer.info;
  return { system, scripts, banned: [...stopTokens, ...controlTokens] };
}
