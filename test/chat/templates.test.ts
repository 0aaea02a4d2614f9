// Each template gets what it can read, and its model goes on from what it wrote.
import { expect, test } from 'vitest';
import type { Message } from '../../lib/chat/index.js';
import { assistant, prompterFor, system, user, WEATHER } from './support/chats.js';
import { FORMAT_NAMES, OWN_TEMPLATES, templateWith } from './support/formats.js';
import { expectToolLoop } from './support/loop.js';

const PLAIN = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}`;
const refusing = (condition: string, template = PLAIN) =>
  `{% if ${condition} %}{{ raise_exception('no') }}{% endif %}${template}`;
const step = (content = ''): Message[] => [
  {
    role: 'assistant',
    content,
    toolCalls: [{ id: 'call_with_a_long_id', name: 'weather', arguments: '{"zip":"1"}' }],
  },
  { role: 'tool', toolCallId: 'call_with_a_long_id', content: 'SUNNY' },
];

test.each(FORMAT_NAMES.filter((name) => name !== 'harmony'))(
  'the format %s is found in its template, and a loop reuses it',
  async (name) => {
    const expected = { list: 'json', named: 'json', keyed: 'tagged', typed: 'tagged' }[name] ?? name;
    expect(await expectToolLoop(OWN_TEMPLATES[name])).toEqual({ name: expected });
  },
);

test('a template with no place for tools is given a format', async () => {
  expect(await expectToolLoop(PLAIN)).toEqual({ name: 'hermes' });
  const { render } = await prompterFor(PLAIN);
  expect(await render({ messages: [system('Be brief.'), user('Hi'), ...step()], tools: [WEATHER] })).toMatch(
    /^<\|im_start\|>system\nBe brief\.\n\nYou can call these tools:\n.*"weather".*<tool_call>.*user\n<tool_response>\nSUNNY\n<\/tool_response>/s,
  );
});

test('calls that cannot be read are refused with the reason', async () => {
  const template = templateWith(
    '{% for c in m.tool_calls %}{{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}',
  );
  expect(await expectToolLoop(template)).toEqual({ refusal: 'nothing marks the start of a call' });
});

test('text that a template would put behind the calls stays before them', async () => {
  const template = OWN_TEMPLATES.gemma4
    .replace('{{- m.content }}', '')
    .replace("{{- '<|im_end|>", "{{- m.content + '<|im_end|>");
  const { render } = await prompterFor(template);
  expect(await render({ messages: [user('Hi'), ...step('One moment.')], tools: [WEATHER] })).toContain(
    'assistant\nOne moment.<|tool_call>call:weather{zip:<|"|>1<|"|>}<tool_call|><|im_end|>',
  );
});

test('a template gets an effort that it knows', async () => {
  const { render } = await prompterFor(
    refusing(
      "reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh']",
      '{{ reasoning_effort }}'.concat(PLAIN),
    ),
  );
  const efforts = ['minimal', 'medium', 'high', 'max'].map((reasoningEffort) =>
    render({ messages: [user('Hi')], reasoningEffort }),
  );
  expect((await Promise.all(efforts)).map((text) => text.split('<')[0])).toEqual([
    'low',
    'medium',
    'xhigh',
    'xhigh',
  ]);
});

test('turns are made to alternate only for a template that needs it', async () => {
  const messages = [assistant('a'), user('b'), user('c')];
  const strict = refusing(
    "messages[0].role != 'user' or messages | length > 1 and messages[1].role == 'user'",
  );
  const roles = async (template: string) =>
    (await (await prompterFor(template)).render({ messages })).replace(/<\|im_\w+\|>\n?/g, '|');
  expect(await roles(strict)).toBe('|user\n||assistant\na||user\nb\n\nc||assistant\n');
  expect(await roles(PLAIN)).toBe('|assistant\na||user\nb||user\nc||assistant\n');
});

test('ids are shortened for a template that needs it', async () => {
  const template = refusing(
    'messages[1] and messages[1].tool_calls and messages[1].tool_calls[0].id | length != 9',
    OWN_TEMPLATES.list,
  );
  expect(
    await (await prompterFor(template)).render({ messages: [user('Hi'), ...step()], tools: [WEATHER] }),
  ).toMatch(/"id": "\w{9}"/);
});

test('a late system message that a template lacks joins the result before it', async () => {
  const { render } = await prompterFor(
    refusing("messages[1:] | selectattr('role', 'eq', 'system') | list", OWN_TEMPLATES.hermes),
  );
  expect(
    await render({ messages: [user('Hi'), ...step(), system('It is late.')], tools: [WEATHER] }),
  ).toContain('tool\nSUNNY\n\nIt is late.<|im_end|>');
});

test('a model sees every field of a tool, also where its template prints only some', async () => {
  const listed = `{% for t in tools or [] %}{{ t.function.name }}{% for key, p in t.function.parameters.properties | items %}
    {{- ' ' + key + ': ' + p.type + ' ' + p.description }}{% endfor %}{% endfor %}`;
  const Entry = {
    type: 'object',
    properties: { deep: { type: 'integer', minimum: 3 }, next: { $ref: '#/$defs/Entry' } },
  };
  const properties = {
    entry: { anyOf: [{ $ref: '#/$defs/Entry' }, { type: 'null' }] },
    code: { type: 'string', description: 'A code.', pattern: '^a+$' },
  };
  const { render } = await prompterFor(listed + PLAIN);
  expect(
    await render({
      messages: [user('Hi')],
      tools: [{ name: 'f', parameters: { properties, $defs: { Entry } } }],
    }),
  ).toContain(
    'f entry: object {"properties": {"deep": {"type": "integer", "minimum": 3}, "next": {"type": "object"}}} code: string A code. {"pattern": "^a+$"}',
  );
});

test('references that double at every level are inlined within a bound', async () => {
  const $defs = Object.fromEntries(
    Array.from({ length: 40 }, (_, at) => [
      at,
      { type: 'object', properties: { a: { $ref: `#/$defs/${at + 1}` }, b: { $ref: `#/$defs/${at + 1}` } } },
    ]),
  );
  const { render } = await prompterFor(
    `{% for t in tools or [] %}{{ t.function.name }}{{ t.function.parameters.properties }}{% endfor %}${PLAIN}`,
  );
  const { length } = await render({
    messages: [user('Hi')],
    tools: [{ name: 'f', parameters: { properties: { a: { $ref: '#/$defs/0' } }, $defs } }],
  });
  expect(length).toSatisfy((one: number) => one > 10_000 && one < 300_000);
});
