from fvjp.cli import main

raise SystemExit(main())
