import { type BenchOptions, parseOptions, USAGE } from './options.js';

export async function main(args: string[], run: (options: BenchOptions) => Promise<void>): Promise<void> {
  // Whoever reads the table may stop early, as `head` does.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
    process.exit();
  });
  try {
    const options = parseOptions(args);
    if (options.help) console.log(USAGE);
    else await run(options);
  } catch (error) {
    console.error(`pagewise bench: ${error instanceof Error ? error.message : error}`);
    process.exitCode = 2;
  }
}
