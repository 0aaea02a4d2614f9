// A long conversation is rendered in pieces, which must give the text of the whole.
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import type { Message } from '../../lib/chat/index.js';
import * as pieces from '../../lib/chat/pieces.js';
import { parseTemplate } from '../../lib/jinja/template.js';
import { assistant, prompterFor, system, user, WEATHER } from './support/chats.js';
import { realTemplate, TEMPLATES } from './support/templates.js';

vi.mock('../../lib/chat/pieces.js', { spy: true });
vi.mock('../../lib/jinja/template.js', { spy: true });
const renderInPieces = vi.mocked(pieces.renderInPieces);

/** In gpt-oss's format. Like the real ones, it looks ahead from every message. */
const templateWith = (more: string) => `{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}
  {%- set ns = namespace(later=false) %}
  {%- for other in messages[loop.index:] %}{% if other.role == 'user' %}{% set ns.later = true %}{% endif %}{% endfor -%}
  <|start|>{{ m.role }}${more}<|channel|>{% if not ns.later %}{{ m.thinking }}{% endif -%}
  {% for call in m.tool_calls or [] %}{{ call.function.name }}{% endfor %}<|message|>{{ m.content }}<|end|>
{%- endfor %}<|return|>`;

function step(i: number, calls: number, says = false): Message[] {
  const toolCalls = Array.from({ length: calls }, (_, j) => ({
    id: `${i}-${j}`,
    name: 'weather',
    arguments: `{"days":${i}}`,
  }));
  if (calls === 0)
    return [{ ...assistant(`Reply ${i}`), reasoning: `Why ${i}` }, ...(says ? [user(`Question ${i}`)] : [])];
  return [
    { ...assistant(says ? `Looking ${i}` : ''), reasoning: `Thought ${i}`, toolCalls },
    ...toolCalls.map(
      ({ id }): Message => ({ role: 'tool', toolCallId: id, content: i % 11 === 5 ? '' : ` Result ${id}\n` }),
    ),
  ];
}

const loopOf = (steps: number) => [user('Go'), ...Array.from({ length: steps }, (_, i) => step(i, 1)).flat()];

async function expectAsWhole(template: string, messages: Message[]) {
  const { build } = await prompterFor(template);
  const request = { messages, tools: [WEATHER], thinking: true };
  renderInPieces.mockClear();
  const { tokens, ends } = await build(request);
  const wasCut = renderInPieces.mock.results.every(({ value }) => value !== undefined);
  renderInPieces.mockReturnValueOnce(undefined);
  const whole = await build(request);
  expect(Buffer.from(tokens.buffer).equals(Buffer.from(whole.tokens.buffer))).toBe(true);
  expect(ends).toEqual(whole.ends);
  return wasCut;
}

describe.each([
  ['a template of ours', () => templateWith(''), true],
  ['Gemma 4', () => realTemplate('google-gemma-4-31B-it'), Boolean(TEMPLATES)],
  ['gpt-oss', () => realTemplate('gptoss'), Boolean(TEMPLATES)],
])('%s', (_, template, exists) => {
  test.runIf(exists)('any conversation has the tokens that it has when rendered whole', async () => {
    const calls = fc.oneof({ arbitrary: fc.integer({ min: 1, max: 2 }), weight: 30 }, fc.constant(0));
    const steps = fc.array(fc.tuple(calls, fc.boolean()), { minLength: 90, maxLength: 130 });
    const property = fc.asyncProperty(steps, fc.boolean(), async (kinds, hasSystem) => {
      const messages = [
        ...(hasSystem ? [system('Rules')] : []),
        user('Go'),
        ...kinds.flatMap(([count, says], i) => step(i, count, says)),
      ];
      expect(await expectAsWhole(template(), messages)).toBe(true);
    });
    await fc.assert(property, { seed: 1, numRuns: 6 });
  });
});

test('a template that numbers its messages is rendered whole', async () => {
  expect(await expectAsWhole(templateWith('{{ loop.index }}'), loopOf(70))).toBe(false);
});

test('a template that repeats the tools at its end keeps them there', async () => {
  const { render } = await prompterFor(
    `${templateWith('')}{% if tools %}Use {{ tools[0].function.name }}.{% endif %}`,
  );
  expect(await render({ messages: loopOf(70), tools: [WEATHER] })).toMatch(/Use weather\.$/);
});

test.each<[string, (message: Message) => Message]>([
  ['a tool loop', (message) => message],
  ['one with empty results', (message) => (message.role === 'tool' ? { ...message, content: '' } : message)],
  ['a run of replies', () => assistant('More.')],
])('the work of rendering grows in step with %s', async (_, edited) => {
  const render = vi.fn(parseTemplate(templateWith('')));
  vi.mocked(parseTemplate).mockReturnValueOnce(render);
  const { build } = await prompterFor(templateWith(''));
  const pairsScanned = async (steps: number) => {
    render.mockClear();
    await build({ messages: loopOf(steps).map(edited), tools: [WEATHER] });
    return render.mock.calls.reduce((sum, [{ messages }]) => sum + (messages as unknown[]).length ** 2, 0);
  };
  // The first long conversation also tries the template on a sample.
  await pairsScanned(100);
  expect((await pairsScanned(1000)) / (await pairsScanned(100))).toBeLessThan(12);
});
