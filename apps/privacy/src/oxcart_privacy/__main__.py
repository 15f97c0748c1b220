from oxcart_privacy.cli import main

main()
