// Writes past calls for a template that has no place for them.
import { toJson, toValue } from '../../jinja/values.js';
import type { CallSyntax } from './syntax.js';

export const spacedJson = (value: unknown) =>
  toJson(toValue(value), { indent: null, separators: null, sorts: false, isAscii: false });

/** The syntax is one of objects, or of Python calls. */
export function writeCalls(
  { open, call, tail, again, close }: CallSyntax,
  calls: readonly { name: string; arguments: object }[],
): string {
  const texts = calls.map(({ name, arguments: given }) =>
    call.shape === 'object'
      ? spacedJson({ [call.nameKey]: name, [call.argumentsKey]: given })
      : `${name}(${Object.entries(given)
          .map(([key, value]) => `${key}=${spacedJson(value)}`)
          .join(', ')})`,
  );
  return open + texts.map((text) => text + tail).join(again) + close;
}
