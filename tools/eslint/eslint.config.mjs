// For the scripts of the HTML page. `make lint` installs ESLint, and runs it from the project's root.
import js from '@eslint/js';
import globals from 'globals';

const asHtml = 'Strings from a trace must stay text; use element().';

export default [
  js.configs.recommended,
  {
    languageOptions: {ecmaVersion: 2022, globals: globals.browser},
    rules: {
      'eqeqeq': 'error',
      'max-len': ['error', {code: 130, ignorePattern: '^import '}],
      'no-restricted-properties': ['error', ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map(
        property => ({property, message: asHtml}))],
      'no-shadow': 'error',
      'no-var': 'error',
      'prefer-const': 'error',
      'semi': 'error',
    },
  },
];
