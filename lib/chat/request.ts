// Checks a chat request, and sorts its fields by who needs them.
import * as check from '../checks.js';
import { isObject } from '../checks.js';
import type { GenerateOptions } from '../model/index.js';
import { GENERATE_FIELDS } from '../model/requests.js';
import { checkSize, MAX_CALLS, MAX_MESSAGES, MAX_TOOLS, MAX_VALUES, measureJson } from './limits.js';
import type { JsonSchema, Message, Tool, ToolCall } from './types.js';

/** What decides the tokens of the prompt and the prediction, and the grammar. */
export interface PromptRequest {
  messages: Message[];
  tools: Tool[];
  /** If false, the tools are only shown. */
  mayCall: boolean;
  /** The reply must call one of these, if there are any. */
  required: Tool[];
  parallelToolCalls: boolean;
  schema: JsonSchema | undefined;
  variables: Record<string, unknown>;
  prefill: string;
  prediction: string;
  scope: string;
}

export interface CheckedRequest {
  prompt: PromptRequest;
  stop: string[];
  n: number;
  /** `Model.generate` checks these. */
  generate: GenerateOptions;
}

const SET_BY_CHAT = ['stopTokens', 'checkpoints', 'grammar'];
const FIELDS = [
  ...([
    'messages',
    'tools',
    'toolChoice',
    'parallelToolCalls',
    'schema',
    'thinking',
    'reasoningEffort',
  ] as const),
  ...(['templateVariables', 'prefill', 'stop', 'n'] as const),
  ...GENERATE_FIELDS.filter((field) => !SET_BY_CHAT.includes(field)),
];
const ROLES = ['system', 'developer', 'user', 'assistant', 'tool'] as const;
const EXTRA_FIELDS = { assistant: ['reasoning', 'toolCalls'], tool: ['toolCallId'] } as const;
const MAX_STOPS = 64;
const MAX_STOP_LENGTH = 1024;

function ifGiven<Value>(name: string, value: unknown, to: (name: string, value: unknown) => Value) {
  return value === undefined ? undefined : to(name, value);
}

function toObject(name: string, value: unknown): Record<string, unknown> {
  if (!isObject(value)) throw check.wrongType(name, 'an object', value);
  return value;
}

function toCall(at: string, value: unknown): ToolCall {
  const { id, name, arguments: json } = check.fields(at, value, ['id', 'name', 'arguments']);
  return {
    id: check.string(`${at}.id`, id),
    name: check.string(`${at}.name`, name),
    arguments: check.string(`${at}.arguments`, json),
  };
}

function toMessage(at: string, value: unknown): Message {
  const role = check.oneOf(`${at}.role`, toObject(at, value).role, ROLES);
  const extras = role === 'assistant' || role === 'tool' ? EXTRA_FIELDS[role] : [];
  const given = check.fields(at, value, ['role', 'content', 'name', ...extras]);
  const text = (field: keyof typeof given) => ifGiven(`${at}.${field}`, given[field], check.string);
  const common = { content: check.string(`${at}.content`, given.content), name: text('name') };
  if (role === 'tool') return { role, ...common, toolCallId: text('toolCallId') };
  if (role !== 'assistant') return { role, ...common };
  const toolCalls = check.list(`${at}.toolCalls`, given.toolCalls ?? [], toCall, MAX_CALLS);
  return { role, ...common, reasoning: text('reasoning'), toolCalls };
}

export const callsOf = (message: Message) => (message.role === 'assistant' ? (message.toolCalls ?? []) : []);

function checkCalls(messages: readonly Message[]): void {
  const calls = messages.flatMap(callsOf);
  if (calls.length > MAX_CALLS)
    throw new RangeError(`messages must have at most ${MAX_CALLS} tool calls, got ${calls.length}`);
  if (calls.reduce((sum, call) => sum + measureJson(call.arguments).values, 0) > MAX_VALUES)
    throw new RangeError(`messages must have at most ${MAX_VALUES} values in the arguments of their calls`);
}

function toTool(at: string, value: unknown): Tool {
  const given = check.fields(at, value, ['name', 'description', 'parameters']);
  const name = check.string(`${at}.name`, given.name);
  // Each format ends a name with one of these.
  if (!/^[^\s<>{}"\\\p{C}]+$/u.test(name))
    throw check.wrongValue(`${at}.name`, 'a name without blanks, brackets or quotes', name);
  return {
    name,
    description: ifGiven(`${at}.description`, given.description, check.string),
    parameters: ifGiven(`${at}.parameters`, given.parameters, toObject),
  };
}

function chooseTools(tools: Tool[], choice: unknown): Pick<PromptRequest, 'tools' | 'mayCall' | 'required'> {
  if (isObject(choice)) {
    const { name } = check.fields('toolChoice', choice, ['name']);
    const required = tools.filter((tool) => tool.name === name);
    if (required.length === 0) throw check.wrongValue('toolChoice.name', "one of the tools' names", name);
    return { tools, mayCall: true, required };
  }
  const kind = check.oneOf('toolChoice', choice, ['auto', 'none', 'required']);
  if (kind === 'required' && tools.length === 0)
    throw new RangeError("toolChoice is 'required', but there are no tools");
  return { tools, mayCall: kind !== 'none', required: kind === 'required' ? tools : [] };
}

function toStop(name: string, value: unknown): string {
  const stop = check.string(name, value);
  check.integer(`${name}.length`, stop.length, 1, MAX_STOP_LENGTH);
  return stop;
}

export function toRequest(request: unknown): CheckedRequest {
  const {
    messages,
    tools = [],
    toolChoice = 'auto',
    parallelToolCalls = true,
    schema,
    thinking,
    reasoningEffort,
    templateVariables = {},
    prefill = '',
    prediction = '',
    stop = [],
    n = 1,
    ...generate
  } = check.fields('request', request, FIELDS);
  checkSize({ tools, schema, templateVariables });
  const prompt: PromptRequest = {
    messages: check.list('messages', messages, toMessage, MAX_MESSAGES),
    ...chooseTools(check.list('tools', tools, toTool, MAX_TOOLS), toolChoice),
    // A named tool is called once.
    parallelToolCalls: check.boolean('parallelToolCalls', parallelToolCalls) && !isObject(toolChoice),
    schema: ifGiven('schema', schema, toObject),
    variables: {
      ...(thinking !== undefined && { enable_thinking: check.boolean('thinking', thinking) }),
      ...(reasoningEffort !== undefined && {
        reasoning_effort: check.string('reasoningEffort', reasoningEffort),
      }),
      ...toObject('templateVariables', templateVariables),
    },
    prefill: check.string('prefill', prefill),
    prediction: check.string('prediction', prediction),
    scope: check.string('scope', generate.scope ?? ''),
  };
  check.integer('messages.length', prompt.messages.length, 1);
  checkCalls(prompt.messages);
  if (prompt.prefill && (prompt.schema || prompt.required.length > 0))
    throw new RangeError('prefill cannot go with a schema or a required tool');
  return {
    prompt,
    stop: check.list('stop', stop, toStop, MAX_STOPS),
    n: check.integer('n', n, 1, 128),
    generate: generate as GenerateOptions,
  };
}
