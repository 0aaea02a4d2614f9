// Finds llama.cpp, which comes prebuilt in one of node-llama-cpp's platform packages.
import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { PagewiseError } from '../errors.js';

/** native/llama/abi.h declares the llama.cpp that this version holds. */
export const PACKAGE_VERSION = '3.22.3';

/** The package for each of Node's platforms. package.json lists the same ones. */
export const PLATFORMS: Readonly<Record<string, string>> = {
  'darwin-arm64': 'mac-arm64-metal',
  'darwin-x64': 'mac-x64',
  'linux-arm64': 'linux-arm64',
  'linux-x64': 'linux-x64',
  'win32-arm64': 'win-arm64',
  'win32-x64': 'win-x64',
};
const host = `${process.platform}-${process.arch}`;
const platform = PLATFORMS[host] ?? host;

export const PACKAGE_NAME = `@node-llama-cpp/${platform}`;

/**
 * In loading order, since each depends on those before it. Some file names also have llama.cpp's release in
 * them.
 */
const LIBRARY_NAMES = [/^(lib)?ggml-base\./, /^(lib)?ggml\./, /^(lib)?llama\./];

/** The package's folder, or undefined if npm has not installed it. */
export function findPackage(from: string | URL = import.meta.url): string | undefined {
  try {
    return dirname(dirname(createRequire(from).resolve(PACKAGE_NAME)));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND') return undefined;
    throw error;
  }
}

export function findLibraries(from?: string | URL): { folder: string; files: string[] } {
  const root = findPackage(from);
  const wanted = `${PACKAGE_NAME}@${PACKAGE_VERSION}`;
  if (root === undefined) {
    throw new PagewiseError(
      'UNSUPPORTED',
      `GGUF models need llama.cpp from the optional package ${wanted}, which is not installed. ` +
        'Install pagewise without --omit=optional. There is no such package for musl.',
    );
  }
  const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')) as { version: string };
  if (version !== PACKAGE_VERSION) {
    throw new PagewiseError('UNSUPPORTED', `GGUF models need ${wanted}, but ${root} is version ${version}`);
  }
  const folder = join(root, 'bins', platform);
  const libraries = readdirSync(folder).filter((name) => /\.(so|dylib|dll)$/.test(name));
  return { folder, files: LIBRARY_NAMES.flatMap((name) => libraries.filter((file) => name.test(file))) };
}
