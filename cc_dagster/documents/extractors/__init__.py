"""From the bytes of one page to its text and details. All but `names` need the extra `html`."""

import warnings

# Importing trafilatura gives this warning. It is about trafilatura's own downloads, which we never use.
warnings.filterwarnings("ignore", "SOCKS support in urllib3")
