import { type Command, CommanderError } from 'commander';

/** Parses the arguments, and runs the command. A failure goes to stderr after the command's name, with status 2. */
export async function run(program: Command): Promise<void> {
  // Whoever reads the output may stop early, as `head` does.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
    process.exit();
  });
  let name = program.name();
  const report = (message: string) => console.error(`${name}: ${message}`);
  program.hook('preSubcommand', (_, command) => {
    name += ` ${command.name()}`;
  });
  for (const command of [program, ...program.commands])
    command
      .exitOverride()
      .configureOutput({ outputError: (text) => report(text.replace(/^error: /, '').trim()) });
  try {
    await program.parseAsync();
  } catch (error) {
    // Commander throws after it has printed an error, the help or the version.
    if (!(error instanceof CommanderError)) report(error instanceof Error ? error.message : String(error));
    else if (error.exitCode === 0) return;
    process.exitCode = 2;
  }
}
