import { type BenchOptions, parseOptions, USAGE } from './options.js';

export async function main(args: string[], run: (options: BenchOptions) => Promise<void>): Promise<void> {
  try {
    const options = parseOptions(args);
    if (options.help) console.log(USAGE);
    else await run(options);
  } catch (error) {
    console.error(`pagewise bench: ${error instanceof Error ? error.message : error}`);
    process.exitCode = 2;
  }
}
