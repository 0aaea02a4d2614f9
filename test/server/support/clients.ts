// A two-step tool loop and a structured output in each client library, with only a URL, a key and a model set.
import { createAnthropic } from '@ai-sdk/anthropic';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { zodOutputFormat } from '@anthropic-ai/sdk/helpers/zod';
import { type BaseMessage, HumanMessage } from '@langchain/core/messages';
import { tool as langchainTool } from '@langchain/core/tools';
import { ChatOpenAI } from '@langchain/openai';
import { generateText, type LanguageModel, Output, stepCountIs, streamText, tool } from 'ai';
import OpenAI from 'openai';
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from 'openai/helpers/zod';
import { z } from 'zod';

export const CALL = { name: 'get_weather', input: { city: 'Paris', days: 2 } };
export const FORECAST = 'SUNNY';
export const REPORT_REQUEST = 'REPORT';
export const REPORT = { city: 'Paris', sky: 'clear' };

const INPUT = z.object({ city: z.string(), days: z.number() });
const SCHEMA = z.object({ city: z.enum(['Paris']), sky: z.enum(['clear']) });
const WEATHER = { name: CALL.name, description: 'Gives the forecast.' };
const [model, apiKey] = ['any', 'unused'];
const user = (content: string) => ({ role: 'user' as const, content });

interface Client {
  /** `run` is the tool. `cached` is what the second request reused, and `sent` is the first one's prompt. */
  loop(
    question: string,
    run: (input: unknown) => string,
  ): Promise<{ text: unknown; sent?: number; cached?: number | null }>;
  report(): Promise<unknown>;
}

function openaiCompletions(url: string, streamed: boolean): Client {
  const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey }).chat;
  const ask = (request: Omit<OpenAI.ChatCompletionCreateParams, 'model' | 'stream'>) =>
    streamed
      ? completions
          .stream({ model, ...request, stream_options: { include_usage: true } })
          .finalChatCompletion()
      : completions.parse({ model, ...request });
  return {
    async loop(question, run) {
      const tools = [zodFunction({ ...WEATHER, parameters: INPUT })];
      const first = await ask({ messages: [user(question)], tools });
      const { message } = first.choices[0];
      const results = message.tool_calls.map((call) => ({
        role: 'tool' as const,
        tool_call_id: call.id,
        content: run(call.function.parsed_arguments),
      }));
      const { choices, usage } = await ask({ messages: [user(question), message, ...results], tools });
      const cached = usage.prompt_tokens_details.cached_tokens;
      return { text: choices[0].message.content, sent: first.usage.prompt_tokens, cached };
    },
    async report() {
      const response_format = zodResponseFormat(SCHEMA, 'report');
      return (await ask({ messages: [user(REPORT_REQUEST)], response_format })).choices[0].message.parsed;
    },
  };
}

function openaiResponses(url: string, streamed: boolean): Client {
  const { responses } = new OpenAI({ baseURL: `${url}/v1`, apiKey });
  const ask = (request: Omit<OpenAI.Responses.ResponseCreateParams, 'stream'>) =>
    streamed
      ? responses.stream({ model, ...request }).finalResponse()
      : responses.parse({ model, ...request });
  return {
    async loop(question, run) {
      const tools = [zodResponsesFunction({ ...WEATHER, parameters: INPUT })];
      const first = await ask({ input: question, tools });
      const results = first.output
        .filter((item) => item.type === 'function_call')
        .map(({ call_id, parsed_arguments }) => ({
          type: 'function_call_output' as const,
          call_id,
          output: run(parsed_arguments),
        }));
      const { output_text, usage } = await ask({
        input: [user(question), ...first.output, ...results],
        tools,
      });
      return {
        text: output_text,
        sent: first.usage.input_tokens,
        cached: usage.input_tokens_details.cached_tokens,
      };
    },
    report: async () =>
      (await ask({ input: REPORT_REQUEST, text: { format: zodTextFormat(SCHEMA, 'report') } })).output_parsed,
  };
}

function anthropic(url: string, streamed: boolean): Client {
  const { messages } = new Anthropic({ baseURL: url, apiKey });
  const ask = (given: Omit<Anthropic.MessageCreateParams, 'model' | 'max_tokens' | 'stream'>) => {
    const request = { model, max_tokens: 1024, ...given };
    return streamed ? messages.stream(request).finalMessage() : messages.parse(request);
  };
  return {
    async loop(question, run) {
      const tools = [{ ...WEATHER, input_schema: z.toJSONSchema(INPUT) as Anthropic.Tool.InputSchema }];
      const first = await ask({ messages: [user(question)], tools });
      const results = first.content
        .filter((block) => block.type === 'tool_use')
        .map(({ id, input }) => ({ type: 'tool_result' as const, tool_use_id: id, content: run(input) }));
      const { content, usage } = await ask({
        messages: [
          user(question),
          { role: 'assistant', content: first.content },
          { role: 'user', content: results },
        ],
        tools,
      });
      const sent = first.usage.input_tokens + first.usage.cache_read_input_tokens;
      return {
        text: content.find((block) => block.type === 'text')?.text,
        sent,
        cached: usage.cache_read_input_tokens,
      };
    },
    async report() {
      // This helper moves `enum` into a description.
      const format = { ...zodOutputFormat(SCHEMA), schema: z.toJSONSchema(SCHEMA) };
      return (await ask({ messages: [user(REPORT_REQUEST)], output_config: { format } })).parsed_output;
    },
  };
}

function vercel(provide: (settings: { baseURL: string; apiKey: string }) => LanguageModel) {
  return (url: string, streamed: boolean): Client => {
    const settings = { model: provide({ baseURL: `${url}/v1`, apiKey }) };
    const ask = streamed ? streamText : generateText;
    return {
      async loop(question, run) {
        const tools = { [CALL.name]: tool({ ...WEATHER, inputSchema: INPUT, execute: run }) };
        const result = await ask({ ...settings, prompt: question, tools, stopWhen: stepCountIs(2) });
        const [first, second] = await result.steps;
        return {
          text: second.text,
          sent: first.usage.inputTokens,
          cached: second.usage.inputTokenDetails.cacheReadTokens,
        };
      },
      report: async () =>
        (await ask({ ...settings, prompt: REPORT_REQUEST, output: Output.object({ schema: SCHEMA }) }))
          .output,
    };
  };
}

function langchain(url: string, streamed: boolean): Client {
  const chat = new ChatOpenAI({ model, apiKey, configuration: { baseURL: `${url}/v1` } });
  async function chunksOf<Chunk>(stream: Promise<AsyncIterable<Chunk>>) {
    const chunks: Chunk[] = [];
    for await (const chunk of await stream) chunks.push(chunk);
    return chunks;
  }
  return {
    async loop(question, run) {
      const weather = langchainTool(run, { ...WEATHER, schema: INPUT });
      const bound = chat.bindTools([weather]);
      const ask = async (messages: BaseMessage[]) =>
        streamed
          ? (await chunksOf(bound.stream(messages))).reduce((all, chunk) => all.concat(chunk))
          : bound.invoke(messages);
      const asked = new HumanMessage(question);
      const first = await ask([asked]);
      const results = await Promise.all(first.tool_calls.map((call) => weather.invoke(call)));
      const { text, usage_metadata } = await ask([asked, first, ...results]);
      return {
        text,
        sent: first.usage_metadata.input_tokens,
        cached: usage_metadata.input_token_details.cache_read,
      };
    },
    async report() {
      const structured = chat.withStructuredOutput(SCHEMA);
      return streamed
        ? (await chunksOf(structured.stream(REPORT_REQUEST))).at(-1)
        : structured.invoke(REPORT_REQUEST);
    },
  };
}

export const CLIENTS = {
  'openai, Chat Completions': openaiCompletions,
  'openai, Responses': openaiResponses,
  '@anthropic-ai/sdk': anthropic,
  'ai, Responses': vercel((settings) => createOpenAI(settings)(model)),
  'ai, Chat Completions': vercel((settings) => createOpenAI(settings).chat(model)),
  'ai, Messages': vercel((settings) => createAnthropic(settings)(model)),
  '@langchain/openai': langchain,
};
