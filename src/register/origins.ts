/** Where the application's packages are looked for: from its main file, its working directory and this package. */
export const ORIGINS = [process.argv[1] ?? 'package.json', 'package.json', __filename]
