import { runCommand } from '../cli/command.js';
import { type BenchOptions, parseOptions, USAGE } from './options.js';

export function main(args: string[], run: (options: BenchOptions) => Promise<void>): Promise<void> {
  return runCommand('bench', async () => {
    const options = parseOptions(args);
    if (options.help) console.log(USAGE);
    else await run(options);
  });
}
