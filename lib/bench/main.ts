import { runCommand } from '../cli/command.js';
import { modelCores } from './cores.js';
import { type BenchOptions, parseOptions, USAGE } from './options.js';

export function main(args: string[], run: (options: BenchOptions) => Promise<void>): Promise<void> {
  return runCommand('bench', async () => {
    const options = parseOptions(args);
    if (options.help) console.log(USAGE);
    else if (options.cores) modelCores(options);
    else await run(options);
  });
}
