import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Fields } from '../config/fields.js';

const utf8 = new TextDecoder('utf-8', { fatal: true });

/** `name` is the file's, for errors. */
export function parseObject(bytes: Uint8Array, name: string): Fields {
  let value: unknown;
  try {
    value = JSON.parse(utf8.decode(bytes));
  } catch (cause) {
    throw new RangeError(`${name} is not JSON: ${(cause as Error).message}`, { cause });
  }
  return new Fields(value, name);
}

export async function readObject(folder: string, name: string): Promise<Fields> {
  return parseObject(await readFile(join(folder, name)), name);
}

/** A missing file is an empty object. */
export async function readOptionalObject(folder: string, name: string): Promise<Fields> {
  return existsSync(join(folder, name)) ? readObject(folder, name) : new Fields({}, name);
}

export async function readOptionalText(folder: string, name: string): Promise<string | undefined> {
  return existsSync(join(folder, name)) ? utf8.decode(await readFile(join(folder, name))) : undefined;
}

/** An array of objects. A missing one is empty. */
export function objectsIn(fields: Fields, name: string): Fields[] {
  const items = fields.value(name) ?? [];
  if (!Array.isArray(items)) throw fields.outOfRange(name, 'an array');
  return items.map((item, index) => new Fields(item, `${fields.pathOf(name)}[${index}]`));
}

/**
 * The chat template: chat_template.jinja if it exists, or else the `chat_template` field of
 * tokenizer_config.json, which is one template or a list of named ones.
 */
export async function readTemplate(folder: string, settings: Fields): Promise<string | undefined> {
  const field = settings.value('chat_template');
  const file = await readOptionalText(folder, 'chat_template.jinja');
  if (file !== undefined || field === undefined) return file;
  if (typeof field === 'string') return field;
  return objectsIn(settings, 'chat_template')
    .find((entry) => entry.value('name') === 'default')
    ?.string('template');
}
