// The simple and multiple cases of Berkeley's function-calling leaderboard, and its rule for a right call.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { isObject } from '../../lib/checks.js';

const JSON_OBJECT = z.record(z.string(), z.unknown());
const Question = z.object({
  question: z.tuple([z.array(z.object({ role: z.enum(['system', 'user']), content: z.string() }))]),
  function: z.array(z.object({ name: z.string(), description: z.string(), parameters: JSON_OBJECT })),
});
/** By parameter, the values that are right. An empty string among them says that it may be left out. */
const Choices = z.record(z.string(), z.array(z.unknown()));
const Answer = z.object({ ground_truth: z.tuple([z.record(z.string(), Choices)]) });

const TYPES: Partial<Record<string, string>> = {
  dict: 'object',
  float: 'number',
  tuple: 'array',
  any: 'string',
};

/** The cases name Python's types. */
const toSchema = (parameters: object) =>
  JSON.parse(JSON.stringify(parameters), (key, value) =>
    key === 'type' && typeof value === 'string' ? (TYPES[value] ?? value) : value,
  ) as Record<string, unknown>;
/** OpenAI's API takes no dot in a name. */
const toName = (name: string) => name.replaceAll('.', '_');

/** Strings are compared without case, spaces and common punctuation. */
function matches(value: unknown, right: unknown): boolean {
  const plain = (text: string) =>
    text
      .toLowerCase()
      .replace(/[ ,./\-_*^]/g, '')
      .replaceAll("'", '"');
  if (typeof right === 'string') return typeof value === 'string' && plain(value) === plain(right);
  if (Array.isArray(right))
    return (
      Array.isArray(value) &&
      value.length === right.length &&
      right.every((item, at) => matches(value[at], item))
    );
  return isObject(right) ? fits(value, right) : value === right;
}

function fits(given: unknown, choices: Record<string, unknown>): boolean {
  if (!isObject(given) || Object.keys(given).some((key) => !Object.hasOwn(choices, key))) return false;
  return Object.entries(choices).every(([key, rights]) =>
    [rights].flat().some((right) => (key in given ? matches(given[key], right) : right === '')),
  );
}

export function readCases(folder: string, kind: string) {
  const lines = (...path: string[]) =>
    readFileSync(join(folder, ...path, `BFCL_v4_${kind}.json`), 'utf8')
      .trim()
      .split('\n')
      .map((line): unknown => JSON.parse(line));
  const answers = lines('possible_answer');
  return lines().map((line, at) => {
    const { question, function: functions } = Question.parse(line);
    const [[name, choices] = ['', {}]] = Object.entries(Answer.parse(answers[at]).ground_truth[0]);
    return {
      messages: question[0],
      tools: functions.map((one) => ({
        type: 'function' as const,
        function: { ...one, name: toName(one.name), parameters: toSchema(one.parameters) },
      })),
      isRight: (calls: readonly { name: string; arguments: unknown }[]) =>
        calls.length === 1 && calls[0]?.name === toName(name) && fits(calls[0].arguments, choices),
    };
  });
}
