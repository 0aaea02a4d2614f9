// The clients. Each streams its turns one after another, and sends the server's own replies back.
import OpenAI from 'openai';
import type { ChatCompletionMessageParam as Message } from 'openai/resources';
import { flags } from './flags.js';
import type { Server } from './servers.js';
import type { Workload } from './workload.js';

export interface Run {
  /** Prompt tokens that the server did not find in its cache, by its own account. */
  computed: number;
  generated: number;
  /** The longest conversation, with its last reply. */
  longest: number;
  seconds: number;
}

const TIMEOUT_MS = 3_600_000;

export async function replay(server: Server, { system, scripts, banned }: Workload): Promise<Run> {
  const api = new OpenAI({
    baseURL: `${server.url}/v1`,
    apiKey: 'unused',
    maxRetries: 2,
    // llama-server may close a kept connection just as the next request is sent on it.
    defaultHeaders: { connection: 'close' },
    timeout: TIMEOUT_MS,
  });

  async function ask(messages: Message[], fields: object) {
    const stream = await api.chat.completions.create({
      model: 'any',
      messages,
      temperature: 0,
      max_tokens: flags.reply,
      logit_bias: Object.fromEntries(banned.map((token) => [token, -100])),
      stream: true,
      stream_options: { include_usage: true },
      ...fields,
    });
    let content = '';
    let usage: OpenAI.CompletionUsage | null | undefined;
    for await (const chunk of stream) {
      content += chunk.choices[0]?.delta.content ?? '';
      usage ??= chunk.usage;
    }
    if (usage?.completion_tokens !== flags.reply)
      throw new Error(`asked for ${flags.reply} tokens, got ${usage?.completion_tokens}`);
    return { content, usage };
  }

  // Brings the weights into memory. It leaves both servers the template's first few tokens to reuse.
  await ask([{ role: 'user', content: 'Hello.' }], server.fieldsFor(0));

  const started = performance.now();
  const opening: Message = { role: 'system', content: system };
  const firsts = scripts.map(([content]) => ({ messages: [opening, { role: 'user', content }] }));
  const run = { computed: await server.prepare(firsts), generated: 0, longest: 0 };
  const clients = scripts.map(async (script, client) => {
    const messages: Message[] = [opening];
    for (const text of script) {
      messages.push({ role: 'user', content: text });
      const { content, usage } = await ask(messages, server.fieldsFor(client));
      messages.push({ role: 'assistant', content });
      run.computed += usage.prompt_tokens - (usage.prompt_tokens_details?.cached_tokens ?? 0);
      run.generated += usage.completion_tokens;
      run.longest = Math.max(run.longest, usage.total_tokens);
    }
  });
  await Promise.all(clients);
  return { ...run, seconds: (performance.now() - started) / 1000 };
}
