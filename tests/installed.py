"""What the tests of an installed lkvm share."""

import os

# Put before a command, it has that run by a user who is not root.
AS_USER = [] if os.geteuid() else ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
