// Limits on a request, well above what agents send. Each is checked as soon as it can be.

export const MAX_MESSAGES = 20_000;
/** In all messages together. */
export const MAX_CALLS = 20_000;
export const MAX_TOOLS = 2048;
/** Of arrays and objects inside each other. Templates and JSON.stringify recurse over these. */
export const MAX_NESTING = 128;
/** In the tools, the schema and the template's variables together. */
export const MAX_DEFINITION_VALUES = 100_000;
/** In the arguments of all calls, and in a body that the server reads. */
export const MAX_VALUES = 300_000;
/** Of a prompt as its template writes it, which may repeat a text many times. */
export const MAX_PROMPT_CHARACTERS = 32_000_000;
export const MAX_MARKERS = 250_000;
/** For rendering a template, and again for compiling a schema. */
export const DEADLINE_MS = 30_000;

/** Throws if the named values are together too many, or one is nested too deeply, as a cycle is. */
export function checkSize(named: Record<string, unknown>): void {
  let count = 0;
  for (const [name, root] of Object.entries(named)) {
    const visit = (value: unknown, depth: number): void => {
      if (++count > MAX_DEFINITION_VALUES)
        throw new RangeError(`${name} must have at most ${MAX_DEFINITION_VALUES} values`);
      if (typeof value !== 'object' || value === null) return;
      if (depth === MAX_NESTING) throw new RangeError(`${name} must be nested at most ${MAX_NESTING} deep`);
      for (const item of Object.values(value)) visit(item, depth + 1);
    };
    visit(root, 0);
  }
}

const [QUOTE, BACKSLASH, COMMA] = [0x22, 0x5c, 0x2c];

/** About how deep a JSON text is and how many values it has, without building them. It need not be valid. */
export function measureJson(text: string): { nesting: number; values: number } {
  let [depth, nesting, values] = [0, 0, 1];
  let inString = false;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) inString = !inString;
    else if (inString) at += Number(code === BACKSLASH);
    else if (code === COMMA) values++;
    // A brace and a square bracket differ only in bit 0x20, so each test matches both.
    else if ((code | 0x20) === 0x7d) depth--;
    else if ((code | 0x20) === 0x7b) {
      values++;
      nesting = Math.max(nesting, ++depth);
    }
  }
  return { nesting, values };
}

/** Undefined if the text is not JSON, or is nested too deeply. It is a model's own text, so it is not refused. */
export function parseJson(text: string): unknown {
  try {
    return measureJson(text).nesting > MAX_NESTING ? undefined : JSON.parse(text);
  } catch {
    return undefined;
  }
}
