// The settings that Hugging Face's own tools read from the environment. No error here quotes a value, since
// any of them may hold a secret.
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { HUB_URL } from '@huggingface/hub';

const isOn = (name: string) => /^(1|on|yes|true)$/i.test(process.env[name] ?? '');

export const isOffline = () => isOn('HF_HUB_OFFLINE');

export function endpoint(): string {
  const text = process.env.HF_ENDPOINT || HUB_URL;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password)
    throw new RangeError('HF_ENDPOINT must be an http or https URL, with no user or password in it');
  return url.href.replace(/\/+$/, '');
}

function checkToken(source: string, text: string): string | undefined {
  const token = text.trim();
  if (/[^!-~]/.test(token)) throw new RangeError(`${source} must hold one token, in ASCII with no spaces`);
  return token || undefined;
}

/** HF_TOKEN, or else the token that `hf auth login` saved. */
export async function accessToken(): Promise<string | undefined> {
  const { HF_TOKEN = '', HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME } = process.env;
  const given = checkToken('HF_TOKEN', HF_TOKEN);
  if (given || isOn('HF_HUB_DISABLE_IMPLICIT_TOKEN')) return given;
  const home = HF_HOME || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface');
  const path = HF_TOKEN_PATH || join(home, 'token');
  // In a shared HF_HOME the file may be another user's, and public models need no token.
  return checkToken(path, await readFile(path, 'utf8').catch(() => ''));
}

/** As for curl, the lower-case name comes first, and the scheme may be left out. */
export function proxyOf(name: 'HTTP_PROXY' | 'HTTPS_PROXY'): string {
  const text = process.env[name.toLowerCase()] || process.env[name];
  if (!text) return '';
  const url = text.includes('://') ? text : `http://${text}`;
  if (!URL.canParse(url)) throw new RangeError(`${name} must be a URL such as http://proxy:3128`);
  return url;
}
