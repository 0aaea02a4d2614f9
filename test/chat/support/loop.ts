// A tool loop of two steps on a template, with the replies that the template itself would write.
import { expect } from 'vitest';
import { formatOf } from '../../../lib/chat/formats/index.js';
import { spacedJson } from '../../../lib/chat/formats/write-calls.js';
import type { AssistantMessage, Message } from '../../../lib/chat/index.js';
import { ReplyParser } from '../../../lib/chat/parser.js';
import { addToMessage } from '../../../lib/chat/stream.js';
import { accepts } from '../../schema/support/texts.js';
import { prompterFor, user, WEATHER } from './chats.js';
import { CALLS } from './formats.js';

const ARGUMENTS = { zip: 'a "b"\nc', days: 2 };
const tools = [WEATHER, { name: 'bare', description: 'Takes nothing' }];
const asked = [user('Rain?')];

/** Returns the format's name, or the reason for which tools are refused. */
export async function expectToolLoop(template: string): Promise<{ name?: string; refusal?: string }> {
  const { builder, build, tokenizer } = await prompterFor(template);
  const { description } = builder;
  if (description.name === undefined) {
    await expect(build({ messages: asked, tools })).rejects.toMatchObject({
      code: 'UNSUPPORTED',
      message: expect.stringContaining(description.refusedBecause),
    });
    return { refusal: description.refusedBecause };
  }
  const first = await build({ messages: asked, tools });
  const prompt = tokenizer.decode(first.tokens);
  for (const word of ['weather', 'zip', 'days', 'bare']) expect(prompt).toContain(word);
  const followedBy = (message: AssistantMessage): Message[] => [
    ...asked,
    message,
    { role: 'tool', toolCallId: message.toolCalls[0].id, content: 'SUNNY' },
  ];

  // The call as the template writes it: from its opener, as far as a forced reply can go.
  const format = formatOf(description);
  const toolCalls = [{ id: 'call_1', name: 'weather', arguments: spacedJson(ARGUMENTS) }];
  const history = tokenizer.decode(
    (
      await build({
        messages: followedBy({ role: 'assistant', content: '', toolCalls }),
        tools,
        scope: 'other',
      })
    ).tokens,
  );
  const { grammar } = await build({ messages: asked, tools, toolChoice: 'required' });
  const opening = description.name === 'harmony' ? '' : format.skipReasoning(first.replyPrefix);
  const turn = history.slice(history.lastIndexOf('Rain?'), history.lastIndexOf('SUNNY'));
  const opener = description.calls?.open.split('\0')[0].trim() || '{"name';
  const written =
    description.name === 'harmony' ? CALLS.harmony('weather', ARGUMENTS) : turn.slice(turn.indexOf(opener));
  const lengths = Array.from({ length: Math.min(written.length, 400) }, (_, at) => at + 1);
  const reply =
    opening +
    written.slice(0, lengths.findLast((length) => accepts(grammar, opening + written.slice(0, length))) ?? 0);
  expect(reply, turn).toContain('weather');
  expect(accepts(first.grammar, reply)).toBe(true);

  const parse = (pieces: string[]) => {
    const parser = new ReplyParser(format, { tools, replyPrefix: first.replyPrefix });
    const message: AssistantMessage = { role: 'assistant', content: '' };
    for (const event of [...pieces.flatMap((piece) => parser.push(piece)), ...parser.end()])
      addToMessage(message, { ...event, choice: 0, id: 'call_1' } as never);
    expect(parser.isInCall).toBe(false);
    return message;
  };
  const message = parse([reply]);
  expect([
    message.content,
    message.toolCalls?.map((call) => [call.name, JSON.parse(call.arguments)]),
  ]).toEqual(['', [['weather', ARGUMENTS]]]);
  for (let at = 1; at < reply.length; at++)
    expect(parse([reply.slice(0, at), reply.slice(at)])).toEqual(message);

  const generated = await tokenizer.encode(reply);
  builder.remember({ generationPrompt: first.generationPrompt, tools, tokens: generated });
  const second = tokenizer.decode((await build({ messages: followedBy(message), tools })).tokens);
  expect(second.slice(0, prompt.length + reply.length), 'the second prompt').toBe(prompt + reply);
  expect(second.slice(prompt.length)).toContain('SUNNY');
  return { name: description.name };
}
