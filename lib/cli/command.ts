/** Runs one of `pagewise`'s commands. A failure is one line on stderr, and status 2. */
export async function runCommand(name: string, run: () => Promise<void>): Promise<void> {
  // Whoever reads the output may stop early, as `head` does.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
    process.exit();
  });
  try {
    await run();
  } catch (error) {
    console.error(`pagewise ${name}: ${error instanceof Error ? error.message : error}`);
    process.exitCode = 2;
  }
}
