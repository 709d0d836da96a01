# SPDX-License-Identifier: LGPL-2.1-or-later
TESTS += tests/install/install_test.sh
