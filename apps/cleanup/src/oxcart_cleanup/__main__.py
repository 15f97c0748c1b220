from oxcart_cleanup.cli import main

main()
